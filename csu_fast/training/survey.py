"""A first look at each input: its shape and calibration, but none of its pixels."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from csu_fast.errors import InputError
from csu_fast.io.formats import Source, open_series
from csu_fast.io.series import Series
from csu_fast.noise.calibration import Calibration, calibrate


@dataclass(frozen=True)
class SeriesSummary:
    name: str  # without its folder, since it goes into the model
    dtype: np.dtype
    plane_shape: tuple[int, int, int]
    frame_count: int
    layout: tuple[int, ...]
    calibration: list[Calibration]

    @property
    def pixels(self) -> int:
        return math.prod(self.plane_shape[1:]) * self.frame_count * len(self.calibration)


@dataclass(frozen=True)
class Surveyed:
    source: Source
    axes: str | None
    bayer: bool
    series: list[SeriesSummary]
    target: "Surveyed | None" = None  # the other image of its pair

    @property
    def values(self) -> int:
        return sum(one.pixels * one.plane_shape[0] for one in self.series)

    def paired_with(self, target: Source) -> "Surveyed":
        other = survey(target, self.axes, self.bayer)
        if [one.layout for one in self.series] != [one.layout for one in other.series]:
            names = [
                s if isinstance(s, Path) else f"array {s.shape}" for s in (self.source, target)
            ]
            raise InputError(names[0], f"does not have the shape of its target, {names[1]}")
        return dataclasses.replace(self, target=other)


def summarise(series: Sequence[Series]) -> list[SeriesSummary]:
    return [
        SeriesSummary(
            Path(one.name).name,
            one.dtype,
            one.plane_shape,
            one.frame_count,
            one.layout,
            calibrate(one),
        )
        for one in series
    ]


def survey(source: Source, axes: str | None, bayer: bool = False) -> Surveyed:
    with open_series(source, axes, bayer) as series:
        return Surveyed(source, axes, bayer, summarise(series))
