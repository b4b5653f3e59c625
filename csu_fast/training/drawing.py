"""Drawing a pool from all the data, favouring signal."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from csu_fast.errors import InputError
from csu_fast.inference.gaps import fill_gaps
from csu_fast.inference.kinds import Kind
from csu_fast.inference.tiling import round_up
from csu_fast.io.formats import open_series
from csu_fast.noise.calibration import NOISE_AFTER_SCALING, window_starts
from csu_fast.noise.stacks import CONTEXT
from csu_fast.training.job import TrainingJob
from csu_fast.training.pool import Group, Pool
from csu_fast.training.survey import SeriesSummary, Surveyed

_LARGEST_TILE = 256
_CANDIDATES = 3  # tiles looked at for each one kept
_CELL = 8


def noisy_groups(job: TrainingJob) -> dict[Kind, list[Group]]:
    """The groups that have noise to learn from."""
    groups: dict[Kind, list[Group]] = {}
    for source, surveyed in enumerate(job.inputs):
        for series, summary in enumerate(surveyed.series):
            for number, own in enumerate(summary.calibration):
                if own.has_noise or job.settings.add_noise:
                    calibration = dataclasses.replace(own, white=job.settings.white)
                    group = Group(source, series, number, summary, calibration)
                    groups.setdefault(job.kind_of(summary.plane_shape[0], own), []).append(group)
    # Those with correlated noise stop early, and go first so that the others get their time.
    return {kind: groups[kind] for kind in sorted(groups, key=lambda k: (not k.correlated, k))}


def draw_pool(
    job: TrainingJob,
    kind: Kind,
    groups: Sequence[Group],
    most_pixels: int,
    draw: int = 0,
    on_error: Callable[[InputError], None] | None = None,
) -> Pool | None:
    """Reads only the planes that it keeps tiles of. None if no real pixel could be read."""
    inputs, longest = job.inputs, max(max(group.summary.plane_shape[1:]) for group in groups)
    side = round_up(min(longest, _LARGEST_TILE), job.alignment)
    counts = [g.summary.frame_count * len(_corners(g.summary, side)) for g in groups]
    starts = np.cumsum([0, *counts])
    wanted = min(max(most_pixels // side**2, 1), starts[-1])
    rng = np.random.default_rng([job.settings.seed, draw])
    drawn = np.sort(rng.choice(starts[-1], min(_CANDIDATES * wanted, starts[-1]), replace=False))

    def read(chosen: NDArray, context: bool) -> Iterator[tuple[Group, NDArray, Tensor]]:
        shares = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
        picks = [(g, n - at) for g, n, at in zip(groups, shares, starts, strict=False) if len(n)]
        for source, from_source in itertools.groupby(picks, key=lambda pick: pick[0].source):
            try:
                yield from list(_read_pairs(inputs[source], list(from_source), side, context))
            except InputError as error:
                if on_error is None:
                    raise
                on_error(error)

    chosen = drawn
    if len(drawn) > wanted:
        first = {group[:3]: start for group, start in zip(groups, starts, strict=False)}
        seen = [
            (first[g[:3]] + numbers, _signal(images)) for g, numbers, images in read(drawn, False)
        ]
        if not seen:
            return None
        numbers, signal = map(np.concatenate, zip(*seen, strict=True))
        chosen = np.sort(
            rng.choice(numbers, min(wanted, len(numbers)), False, signal / signal.sum())
        )

    channels, paired = kind.channels, inputs[groups[0].source].target is not None
    tiles = torch.zeros(
        len(chosen), channels * (1 + paired + kind.stack * len(CONTEXT)), side, side
    )
    mask = torch.zeros(len(chosen), 1, side, side)
    extents: list[tuple[int, ...]] = []
    spans = []
    for group, _, images in read(chosen, kind.stack):
        span = slice(len(extents), len(extents) + len(images))
        rows, columns = images.shape[2:]
        tiles[span, :, :rows, :columns] = fill_gaps(images)
        mask[span, :, :rows, :columns] = (
            images[:, : channels * (1 + paired)].isfinite().all(1, True)
        )
        extents += [(rows, columns)] * len(images)
        spans.append((group, span))
    if not mask.any():
        return None
    noisy, others = tiles[: len(extents), :channels], tiles[: len(extents), channels:]
    mask = mask[: len(extents)]
    target, context = others if paired else None, others if kind.stack else None
    return Pool(noisy, mask, torch.tensor(extents), spans, kind, job.adapts, mask, target, context)


def _signal(tiles: Tensor) -> NDArray:
    """Each tile's weight in the draw: 1 for bare noise, and up to 10 where there is structure."""
    cells = F.avg_pool2d(tiles.nan_to_num(0, 0, 0), _CELL, ceil_mode=True)
    over_noise = cells.std((2, 3), correction=0).amax(1) * _CELL / NOISE_AFTER_SCALING
    return over_noise.square().clamp(1, 10).double().numpy()


def _corners(summary: SeriesSummary, side: int) -> list[tuple[int, int]]:
    _, height, width = summary.plane_shape
    return list(itertools.product(window_starts(height, side), window_starts(width, side)))


def _read_pairs(
    surveyed: Surveyed, picks: Sequence[tuple[Group, NDArray]], side: int, context: bool
) -> Iterator[tuple[Group, NDArray, Tensor]]:
    """Each group's tiles, with those of any target or neighbouring planes as further channels."""
    sides = (_read_tiles(one, picks, side, context) for one in (surveyed, surveyed.target) if one)
    for (group, numbers), *tiles in zip(picks, *sides, strict=True):
        yield group, numbers, torch.cat(tiles, dim=1)


def _read_tiles(
    surveyed: Surveyed, picks: Sequence[tuple[Group, NDArray]], side: int, context: bool
) -> Iterator[Tensor]:
    with open_series(surveyed.source, surveyed.axes, surveyed.bayer) as every:
        for group, numbers in picks:
            series, calibration = every[group.series], group.calibration
            corners, tiles = _corners(group.summary, side), []
            for frame, corner in (divmod(int(number), len(corners)) for number in numbers):
                rows, columns = (slice(at, at + side) for at in corners[corner])
                place = group.number, frame, rows, columns
                planes = [calibration.normalise(calibration.mended(series.window(*place)))]
                planes += calibration.context(series, *place) if context else []
                tiles.append(np.concatenate(planes))
            yield torch.from_numpy(np.stack(tiles))
