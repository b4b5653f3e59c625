"""A bounded set of tiles to train on."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast.inference.kinds import Kind
from csu_fast.noise.calibration import Calibration
from csu_fast.noise.curve import NoiseCurve
from csu_fast.noise.models import NoiseModel
from csu_fast.ops.philox import derived_seed
from csu_fast.training.feed import Layers
from csu_fast.training.survey import SeriesSummary

_BLANK_CELL = 4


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
        highest, lowest = (F.max_pool2d(F.max_pool2d(x, _BLANK_CELL), 3, 1, 1) for x in sides)
        return F.interpolate((highest == -lowest).float(), self.noisy.shape[2:]) > 0

    @functools.cached_property
    def telling(self) -> Tensor:
        """Where the pixels say something of the noise."""
        return (self.untouched > 0) & ~self.blank.all(1, keepdim=True)

    def heeds(self, group: Group) -> bool:
        """Whether the group's noise has a correlation that training follows."""
        return self.adapts and group.calibration.correlation is not None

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
