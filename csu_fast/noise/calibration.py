"""The offset and noise level of a series' channels, from a fixed, bounded sample.

Every plane of a group is scaled alike, so tiles have no seams and frames do not flicker.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io.series import Series

NOISE_AFTER_SCALING = 0.25
_SAMPLE_PIXELS = 2**20
_SAMPLE_FRAMES = 8
_WINDOW = 256
_CELL = 8


@dataclass(frozen=True)
class Calibration:
    """For one group of planes. The arrays are float64, of shape (depth, 1, 1)."""

    offset: NDArray
    noise: NDArray  # root mean square over the image; zero where there is nothing to remove
    survives_rounding: bool = True
    white: float | None = None  # if set, normalising maps 0 to 0 and this to 1

    @property
    def has_noise(self) -> bool:
        return bool(self.noise.any())

    @property
    def zero(self) -> NDArray:
        """The value that normalises to 0."""
        return self.offset if self.white is None else np.zeros_like(self.offset)

    @property
    def unit(self) -> NDArray:
        """The step that normalises to 1."""
        if self.white is None:
            return self.noise / NOISE_AFTER_SCALING
        return np.full_like(self.noise, self.white)

    def normalise(self, plane: NDArray) -> NDArray:
        """float32. By default, with zero mean and a fixed noise level."""
        # The offset goes first, in a type that holds the pixels exactly.
        exact = np.result_type(plane.dtype, np.float32)
        scaled = np.subtract(plane, self.zero.astype(exact), dtype=exact)
        scaled *= (1 / np.where(self.unit > 0, self.unit, np.inf)).astype(exact)
        return scaled.astype(np.float32, copy=False)

    def apply_correction(self, plane: NDArray, correction: NDArray) -> NDArray:
        """`plane` plus a correction in normalised units. Non-finite pixels stay as they are."""
        return plane + correction * self.unit.astype(np.float32)


def natural_white(name: str, dtype: np.dtype, calibration: Sequence[Calibration]) -> float:
    """An integer type's maximum. Floats are taken to lie on [0, 1] or else on [0, 255]."""
    if dtype.kind != "f":
        return float(np.iinfo(dtype).max)
    if max((abs(one.offset) + one.noise).max() for one in calibration) <= 2:
        return 1.0
    if max(abs(one.offset).max() for one in calibration) <= 255:
        return 255.0
    raise InputError(name, "holds floats on an unknown scale; give the value of white")


def calibrate(series: Series) -> list[Calibration]:
    """One calibration for each group of the series."""
    return [_calibrate_sample(_sample(series, group)) for group in range(series.group_count)]


def window_starts(length: int, side: int) -> list[int]:
    """The fewest evenly spaced windows that cover `length`."""
    count = math.ceil(length / side)
    return [i * max(length - side, 0) // max(count - 1, 1) for i in range(count)]


def _spread(count: int, most: int) -> Iterator[int]:
    taken = min(count, most)
    return ((2 * i + 1) * count // (2 * taken) for i in range(taken))


def _sample(series: Series, group: int) -> NDArray:
    """(depth, windows, rows, columns), spread over the frames and over each frame."""
    _, height, width = series.plane_shape
    frames = list(_spread(series.frame_count, _SAMPLE_FRAMES))
    corners = [
        (y, x) for y in window_starts(height, _WINDOW) for x in window_starts(width, _WINDOW)
    ]
    per_frame = _SAMPLE_PIXELS // _WINDOW**2 // len(frames)
    chosen = np.random.default_rng(0).permutation(len(corners))
    windows = []
    for number, frame in enumerate(frames):
        for corner in np.roll(chosen, -number * per_frame)[:per_frame]:
            y, x = corners[corner]
            window = series.window(group, frame, slice(y, y + _WINDOW), slice(x, x + _WINDOW))
            windows.append(window.astype(np.float64))
    return np.stack(windows, axis=1)


def _calibrate_sample(sample: NDArray) -> Calibration:
    sample[np.isinf(sample)] = np.nan
    offset = np.array([_finite(channel).mean() for channel in sample])
    noise = np.array([measure_noise(channel) for channel in sample])
    survives = all(map(_survives_rounding, sample, noise))
    return Calibration(offset[:, None, None], noise[:, None, None], survives)


def _finite(values: NDArray) -> NDArray:
    """The finite values, or a single zero if there are none."""
    finite = np.isfinite(values)
    return values.ravel() if finite.all() else values[finite] if finite.any() else np.zeros(1)


def measure_noise(windows: NDArray) -> float:
    """From second differences along both axes, which cancel most structure (Immerkær 1996)."""
    axes = [axis for axis in (1, 2) if windows.shape[axis] >= 3]
    if not axes:
        return 0.0
    response = windows
    for axis in axes:
        response = np.diff(response, 2, axis)
    power = np.square(_finite(response))
    # Hot pixels must not set the level. A median would, wrongly, find none in sparse photons.
    rank = int(0.999 * (power.size - 1))
    ceiling = np.partition(power, rank)[rank]
    return math.sqrt(np.minimum(power, ceiling or np.inf).mean() / 6 ** len(axes))


def _survives_rounding(windows: NDArray, noise: float) -> bool:
    """Whether whole numbers can hold the result, judged on local means that stand in for it."""
    # From 3 counts of noise up, the result's own error is well above the rounding's 0.29.
    if not 0 < noise < 3:
        return True
    count, rows, columns = windows.shape
    tall, wide = min(_CELL, rows), min(_CELL, columns)
    cells = windows[:, : rows - rows % tall, : columns - columns % wide]
    means = _finite(cells.reshape(count, rows // tall, tall, -1, wide).mean(axis=(2, 4)))
    error = np.rint(means) - means
    keeps_contrast = np.sqrt(np.square(error).mean()) <= 0.1 * means.std()
    return bool(keeps_contrast and abs(error.mean()) <= 0.005 * abs(means.mean()))
