"""Whether the planes of a stack show the same things under noise of their own."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from csu_fast.io.series import Series

CONTEXT = (-1, 1, -2, 2)  # the neighbouring planes that a network sees, in order
_PLACES, _WINDOW, _CELL = 3, 256, 4
_LEAST_LIKENESS = 0.1
_LEAST_OWN_NOISE = 0.4  # as a share of the variance


class StackAxis(NamedTuple):
    stride: int  # between the numbers of neighbouring frames
    length: int

    def neighbours(self, frame: int) -> list[int | None]:
        """None stands for a plane past the end."""
        at = frame // self.stride % self.length
        return [frame + d * self.stride if 0 <= at + d < self.length else None for d in CONTEXT]


def spread_frames(series: Series, most: int) -> list[int]:
    taken = min(series.frame_count, most)
    return [(2 * i + 1) * series.frame_count // (2 * taken) for i in range(taken)]


def find_stack_axis(series: Series, group: int) -> StackAxis | None:
    """The axis along which planes are most alike, if they are alike at all."""
    shape = series.frame_shape
    axes = [StackAxis(math.prod(shape[i + 1 :]), n) for i, n in enumerate(shape) if n > 1]
    if not axes or min(series.plane_shape[1:]) < 4 * _CELL:
        return None
    likeness, axis = max((_likeness(series, group, axis), axis) for axis in axes)
    return axis if likeness > _LEAST_LIKENESS else None


def _likeness(series: Series, group: int, axis: StackAxis) -> float:
    """The correlation of neighbouring planes' detail. Zero if they share their noise, as repeated
    frames do: a network would copy it.
    """
    window = [
        slice(max(side - _WINDOW, 0) // 2, (side + _WINDOW) // 2) for side in series.plane_shape[1:]
    ]
    run = min(axis.length, 3)
    details: list[NDArray] = []
    for frame in spread_frames(series, _PLACES):
        frame -= max(frame // axis.stride % axis.length + run - axis.length, 0) * axis.stride
        planes = np.array(
            [series.window(group, frame + i * axis.stride, *window) for i in range(run)], float
        )
        planes[~np.isfinite(planes)] = np.nan
        grain = np.diff(np.diff(planes, 2, -1), 2, -2)
        change = np.nansum(abs(np.diff(grain, axis=0)), (1, 2, 3)) ** 2
        if (change < 2 * _LEAST_OWN_NOISE * np.nansum(abs(grain[1:]), (1, 2, 3)) ** 2).any():
            return 0.0
        rows, columns = (side // _CELL for side in planes.shape[2:])
        cells = planes[..., : rows * _CELL, : columns * _CELL]
        cells = cells.reshape(run, -1, rows, _CELL, columns, _CELL).mean((3, 5))
        details += [np.diff(cells, axis=along).reshape(run, -1) for along in (2, 3)]
    detail = np.nan_to_num(np.concatenate(details, axis=1))
    detail -= detail.mean(1, keepdims=True)
    likeness = (detail[1:] * detail[:-1]).mean() / (np.square(detail).mean() or np.inf)
    return likeness - 3 / math.sqrt(detail[1:].size)
