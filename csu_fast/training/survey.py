"""A first look at each input: its shape and calibration, but none of its pixels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from csu_fast.io.formats import Source, open_series
from csu_fast.io.series import Series
from csu_fast.noise.calibration import Calibration, calibrate


@dataclass(frozen=True)
class SeriesSummary:
    name: str  # without its folder, since it goes into the model
    plane_shape: tuple[int, int, int]
    frame_count: int
    calibration: list[Calibration]

    @property
    def pixels(self) -> int:
        return math.prod(self.plane_shape[1:]) * self.frame_count * len(self.calibration)


@dataclass(frozen=True)
class Surveyed:
    source: Source
    axes: str | None
    series: list[SeriesSummary]


def summarise(series: Sequence[Series]) -> list[SeriesSummary]:
    return [
        SeriesSummary(Path(one.name).name, one.plane_shape, one.frame_count, calibrate(one))
        for one in series
    ]


def survey(source: Source, axes: str | None) -> Surveyed:
    with open_series(source, axes) as series:
        return Surveyed(source, axes, summarise(series))
