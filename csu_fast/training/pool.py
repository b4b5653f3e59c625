"""A bounded set of tiles, drawn from all the data but favouring signal, to train on."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
from csu_fast.noise.calibration import NOISE_AFTER_SCALING, Calibration, window_starts
from csu_fast.noise.curve import NoiseCurve
from csu_fast.noise.models import NoiseModel
from csu_fast.noise.stacks import CONTEXT
from csu_fast.ops.philox import derived_seed
from csu_fast.training.feed import Layers
from csu_fast.training.job import TrainingJob
from csu_fast.training.survey import SeriesSummary, Surveyed

_LARGEST_TILE = 256
_CANDIDATES = 3  # tiles looked at for each one kept
_CELL = 8


class Group(NamedTuple):
    """The planes that share one noise curve: one series' channel, or its three colours."""

    source: int
    series: int
    number: int
    summary: SeriesSummary
    calibration: Calibration  # with the training's scale

    @property
    def pixels(self) -> int:
        return self.summary.pixels // len(self.summary.calibration)

    @property
    def measured_curves(self) -> list[NoiseCurve]:
        correlation = self.calibration.correlation
        assert correlation is not None
        assert correlation.curves is not None
        return correlation.curves


@dataclass(frozen=True)
class Pool:
    """Normalised square tiles, on the host. A smaller image lies in its tile's top left corner."""

    noisy: Tensor  # (tiles, channels, side, side)
    mask: Tensor  # (tiles, 1, side, side): 1 at real pixels, 0 at padding and gaps
    extents: Tensor  # (tiles, 2)
    groups: list[tuple[Group, slice]]  # with the tiles of each
    kind: Kind
    adapts: bool  # whether training heeds how the noise is correlated
    untouched: Tensor  # the mask, less any place where something was planted
    target: Tensor | None = None  # the other image of each pair
    context: Tensor | None = None  # the neighbouring planes

    @property
    def inputs(self) -> Tensor:
        return self.noisy if self.context is None else torch.cat([self.noisy, self.context], 1)

    @functools.cached_property
    def blank(self) -> Tensor:
        """Where there is no noise, since nothing changes in or around a cell."""
        sides = self.noisy, -self.noisy
        highest, lowest = (F.max_pool2d(F.max_pool2d(x, _CELL // 2), 3, 1, 1) for x in sides)
        return F.interpolate((highest == -lowest).float(), self.noisy.shape[2:]) > 0

    @functools.cached_property
    def telling(self) -> Tensor:
        """Where the pixels say something of the noise."""
        return (self.untouched > 0) & ~self.blank.all(1, keepdim=True)

    @property
    def has_direction(self) -> bool:
        return self.adapts and any(group.calibration.has_direction for group, _ in self.groups)

    def layers(self, **more: Tensor | None) -> Layers:
        tiles = {"noisy": self.noisy, "mask": self.mask, "context": self.context} | more
        present = {name: layer for name, layer in tiles.items() if layer is not None}
        return Layers(present, self.extents, transpose=not self.has_direction)

    def with_noise(self, model: NoiseModel, seed: int) -> "Pool":
        """The clean tiles become the target. From a range of levels, a group takes one."""
        noisy, rng = torch.empty_like(self.noisy), np.random.default_rng(seed)
        for _, tiles in self.groups:
            own = dataclasses.replace(model, sigma=(rng.uniform(*model.sigma),) * 2)
            noisy[tiles] = own.add_to(
                self.noisy[tiles], derived_seed(torch.tensor([seed, tiles.start]), 16)
            )
        return dataclasses.replace(self, noisy=noisy * self.mask, target=self.noisy)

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
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        tensors = {name: one[kept] for name, one in fields.items() if isinstance(one, Tensor)}
        return dataclasses.replace(self, groups=groups, **tensors)  # type: ignore[arg-type]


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
    return dict(sorted(groups.items()))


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
    mask, further = (
        mask[: len(extents)],
        (others if paired else None, others if kind.stack else None),
    )
    return Pool(noisy, mask, torch.tensor(extents), spans, kind, job.adapts, mask, *further)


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
