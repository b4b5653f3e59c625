"""A bounded set of tiles, drawn evenly from all the data, to train on."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from csu_fast.errors import InputError
from csu_fast.inference.gaps import fill_gaps
from csu_fast.inference.tiling import round_up
from csu_fast.io.formats import open_series
from csu_fast.noise.calibration import Calibration, window_starts
from csu_fast.training.survey import SeriesSummary, Surveyed

_LARGEST_TILE = 256
_ALIGNMENT = 16


class Group(NamedTuple):
    """The planes that share one noise curve: one series' channel, or its three colours."""

    source: int
    series: int
    number: int
    summary: SeriesSummary

    @property
    def calibration(self) -> Calibration:
        return self.summary.calibration[self.number]


@dataclass(frozen=True)
class Pool:
    """Normalised square tiles. An image smaller than a tile lies in its top left corner."""

    noisy: Tensor  # (tiles, channels, side, side)
    mask: Tensor  # (tiles, 1, side, side): 1 at real pixels, 0 at padding and gaps
    extents: Tensor  # (tiles, 2)
    groups: list[tuple[Group, slice]]  # with the tiles of each


def noisy_groups(inputs: Sequence[Surveyed]) -> dict[int, list[Group]]:
    """The groups that have noise to learn from, by the number of channels in their planes."""
    groups: dict[int, list[Group]] = {}
    for source, surveyed in enumerate(inputs):
        for series, summary in enumerate(surveyed.series):
            for index, calibration in enumerate(summary.calibration):
                if calibration.has_noise:
                    group = Group(source, series, index, summary)
                    groups.setdefault(summary.plane_shape[0], []).append(group)
    return dict(sorted(groups.items()))


def draw_pool(
    inputs: Sequence[Surveyed],
    groups: Sequence[Group],
    most_pixels: int,
    seed: int,
    device: torch.device,
    on_error: Callable[[InputError], None] | None,
) -> Pool | None:
    """Reads only the planes that it keeps tiles of. None if no real pixel could be read."""
    longest = max(max(group.summary.plane_shape[1:]) for group in groups)
    side = min(round_up(longest, _ALIGNMENT), _LARGEST_TILE)
    counts = [g.summary.frame_count * len(_corners(g.summary, side)) for g in groups]
    starts = np.cumsum([0, *counts])
    wanted = min(max(most_pixels // side**2, 1), starts[-1])
    chosen = np.sort(np.random.default_rng(seed).choice(starts[-1], wanted, replace=False))
    shares = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    picks = [(g, n - at) for g, n, at in zip(groups, shares, starts, strict=False) if len(n)]

    noisy = torch.zeros(wanted, groups[0].summary.plane_shape[0], side, side)
    mask = torch.zeros(wanted, 1, side, side)
    extents: list[tuple[int, ...]] = []
    spans = []
    for source, from_source in itertools.groupby(picks, key=lambda pick: pick[0].source):
        try:
            tiles = list(_read_tiles(inputs[source], list(from_source), side))
        except InputError as error:
            if on_error is None:
                raise
            on_error(error)
            continue
        for group, images in tiles:
            span = slice(len(extents), len(extents) + len(images))
            rows, columns = images.shape[2:]
            noisy[span, :, :rows, :columns] = fill_gaps(images)
            mask[span, :, :rows, :columns] = images.isfinite().all(dim=1, keepdim=True)
            extents += [(rows, columns)] * len(images)
            spans.append((group, span))
    if not mask.any():
        return None
    noisy, mask = noisy[: len(extents)].to(device), mask[: len(extents)].to(device)
    return Pool(noisy, mask, torch.tensor(extents, device=device), spans)


def _corners(summary: SeriesSummary, side: int) -> list[tuple[int, int]]:
    _, height, width = summary.plane_shape
    return list(itertools.product(window_starts(height, side), window_starts(width, side)))


def _read_tiles(
    surveyed: Surveyed, picks: Sequence[tuple[Group, NDArray]], side: int
) -> Iterator[tuple[Group, Tensor]]:
    with open_series(surveyed.source, surveyed.axes) as series:
        for group, numbers in picks:
            corners = _corners(group.summary, side)
            tiles = []
            for frame, in_frame in itertools.groupby(numbers, key=lambda n: n // len(corners)):
                plane = series[group.series].plane(group.number, int(frame))
                for y, x in (corners[number % len(corners)] for number in in_frame):
                    tiles.append(group.calibration.normalise(plane[:, y : y + side, x : x + side]))
            yield group, torch.from_numpy(np.stack(tiles))
