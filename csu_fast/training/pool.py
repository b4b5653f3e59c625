"""A bounded set of tiles, drawn evenly from all the data, to train on."""

import dataclasses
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
from csu_fast.noise.models import NoiseModel
from csu_fast.ops.philox import derived_seed
from csu_fast.training.survey import SeriesSummary, Surveyed

_LARGEST_TILE = 256


class Group(NamedTuple):
    """The planes that share one noise curve: one series' channel, or its three colours."""

    source: int
    series: int
    number: int
    summary: SeriesSummary
    calibration: Calibration  # with the training's scale


@dataclass(frozen=True)
class Pool:
    """Normalised square tiles, on the host. A smaller image lies in its tile's top left corner."""

    noisy: Tensor  # (tiles, channels, side, side)
    mask: Tensor  # (tiles, 1, side, side): 1 at real pixels, 0 at padding and gaps
    extents: Tensor  # (tiles, 2)
    groups: list[tuple[Group, slice]]  # with the tiles of each
    target: Tensor | None = None  # the other image of each pair

    def with_noise(self, model: NoiseModel, seed: int) -> "Pool":
        """From a range of levels, all the tiles of a group take the same one."""
        noisy, rng = torch.empty_like(self.noisy), np.random.default_rng(seed)
        for _, tiles in self.groups:
            own = dataclasses.replace(model, sigma=(rng.uniform(*model.sigma),) * 2)
            noisy[tiles] = own.add_to(
                self.noisy[tiles], derived_seed(torch.tensor([seed, tiles.start]), 16)
            )
        return dataclasses.replace(self, noisy=noisy * self.mask)

    def thinned(self, most_pixels: int) -> "Pool":
        """Evenly spaced tiles of it."""
        count = len(self.noisy)
        wanted = max(most_pixels // self.mask[0].numel(), 1)
        if wanted >= count:
            return self
        kept = np.arange(wanted) * count // wanted
        spans = (
            (g, slice(*map(int, np.searchsorted(kept, [s.start, s.stop])))) for g, s in self.groups
        )
        groups = [(group, span) for group, span in spans if span.start < span.stop]
        return Pool(self.noisy[kept], self.mask[kept], self.extents[kept], groups)


def noisy_groups(
    inputs: Sequence[Surveyed], white: float | None = None, adds_noise: bool = False
) -> dict[int, list[Group]]:
    """The groups that have noise to learn from, by the number of channels in their planes."""
    groups: dict[int, list[Group]] = {}
    for source, surveyed in enumerate(inputs):
        for series, summary in enumerate(surveyed.series):
            for index, calibration in enumerate(summary.calibration):
                if calibration.has_noise or adds_noise:
                    group = Group(
                        source,
                        series,
                        index,
                        summary,
                        dataclasses.replace(calibration, white=white),
                    )
                    groups.setdefault(summary.plane_shape[0], []).append(group)
    return dict(sorted(groups.items()))


def draw_pool(
    inputs: Sequence[Surveyed],
    groups: Sequence[Group],
    most_pixels: int,
    alignment: int,
    seed: int,
    on_error: Callable[[InputError], None] | None,
) -> Pool | None:
    """Reads only the planes that it keeps tiles of. None if no real pixel could be read."""
    longest = max(max(group.summary.plane_shape[1:]) for group in groups)
    side = round_up(min(longest, _LARGEST_TILE), alignment)
    counts = [g.summary.frame_count * len(_corners(g.summary, side)) for g in groups]
    starts = np.cumsum([0, *counts])
    wanted = min(max(most_pixels // side**2, 1), starts[-1])
    chosen = np.sort(np.random.default_rng(seed).choice(starts[-1], wanted, replace=False))
    shares = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    picks = [(g, n - at) for g, n, at in zip(groups, shares, starts, strict=False) if len(n)]

    channels = groups[0].summary.plane_shape[0]
    paired = inputs[groups[0].source].target is not None
    noisy = torch.zeros(wanted, channels * (1 + paired), side, side)
    mask = torch.zeros(wanted, 1, side, side)
    extents: list[tuple[int, ...]] = []
    spans = []
    for source, from_source in itertools.groupby(picks, key=lambda pick: pick[0].source):
        try:
            tiles = list(_read_pairs(inputs[source], list(from_source), side))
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
    noisy, mask = noisy[: len(extents)], mask[: len(extents)]
    target = noisy[:, channels:] if paired else None
    return Pool(noisy[:, :channels], mask, torch.tensor(extents), spans, target)


def _corners(summary: SeriesSummary, side: int) -> list[tuple[int, int]]:
    _, height, width = summary.plane_shape
    return list(itertools.product(window_starts(height, side), window_starts(width, side)))


def _read_pairs(
    surveyed: Surveyed, picks: Sequence[tuple[Group, NDArray]], side: int
) -> Iterator[tuple[Group, Tensor]]:
    """Each group's tiles, with those of any target as further channels."""
    sides = (_read_tiles(one, picks, side) for one in (surveyed, surveyed.target) if one)
    for (group, _), *tiles in zip(picks, *sides, strict=True):
        yield group, torch.cat(tiles, dim=1)


def _read_tiles(
    surveyed: Surveyed, picks: Sequence[tuple[Group, NDArray]], side: int
) -> Iterator[Tensor]:
    with open_series(surveyed.source, surveyed.axes, surveyed.bayer) as series:
        for group, numbers in picks:
            corners = _corners(group.summary, side)
            tiles = []
            for frame, in_frame in itertools.groupby(numbers, key=lambda n: n // len(corners)):
                for y, x in (corners[number % len(corners)] for number in in_frame):
                    place = group.number, int(frame), slice(y, y + side), slice(x, x + side)
                    tiles.append(group.calibration.normalise(series[group.series].window(*place)))
            yield torch.from_numpy(np.stack(tiles))
