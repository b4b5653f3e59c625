"""What the noise of a series' channels is like, from a fixed, bounded sample.

Every plane of a group is scaled alike, so tiles have no seams and frames do not flicker.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io.series import Series
from csu_fast.noise.correlation import Correlation, find_correlation
from csu_fast.noise.hot_pixels import without_hot_pixels
from csu_fast.noise.stacks import CONTEXT, StackAxis, find_stack_axis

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
    hot_jump: NDArray | None = None  # a single pixel that stands out by more is a fault
    clipped: NDArray | None = None  # (depth, 2): the shares at the lowest and the highest value
    correlation: Correlation | None = None  # its curves are of normalised values
    stack: StackAxis | None = None

    @property
    def correlated(self) -> bool:
        """Whether the noise is too correlated for a blind spot."""
        return self.correlation is not None and self.correlation.curves is not None

    @property
    def has_direction(self) -> bool:
        """Whether rows and columns must not change places."""
        return self.white is None and bool(self.correlation and self.correlation.has_direction)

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

    def mended(self, plane: NDArray) -> NDArray:
        """Without its hot pixels. Models of a fixed scale take their input as it is."""
        if self.hot_jump is None or self.white is not None:
            return plane
        return without_hot_pixels(plane, self.hot_jump)

    def context(self, series: Series, group: int, frame: int, *window: slice) -> list[NDArray]:
        """A window of each neighbouring plane, normalised. A plane that is not there is zeros."""
        sides = zip(series.plane_shape, (slice(None), *window, slice(None)), strict=False)
        absent = np.zeros([len(range(side)[part]) for side, part in sides], np.float32)
        return [
            absent if n is None else self.normalise(self.mended(series.window(group, n, *window)))
            for n in (self.stack.neighbours(frame) if self.stack else [None] * len(CONTEXT))
        ]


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
    return [
        _calibrate_sample(_sample(series, group), find_stack_axis(series, group))
        for group in range(series.group_count)
    ]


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


def _calibrate_sample(sample: NDArray, stack: StackAxis | None) -> Calibration:
    sample[np.isinf(sample)] = np.nan
    # Calibrating takes as long as denoising, so the rest is in single precision.
    offset = np.array([_finite(channel).mean() for channel in sample])[:, None, None]
    centred = (sample - offset[..., None]).astype(np.float32)
    grain = list(map(_grain, centred))
    hot_jump = np.array(list(map(_hot_jump, grain)))[:, None, None]
    tall = centred.reshape(len(sample), -1, sample.shape[3])
    if (mended := without_hot_pixels(tall, hot_jump)) is not tall:
        centred = mended.reshape(sample.shape)
        drift = np.array([_finite(channel).mean() for channel in centred])[:, None, None]
        offset, centred = offset + drift, centred - drift[..., None]
        grain = list(map(_grain, centred))
    noise = np.array(list(map(_level, grain)))[:, None, None]

    correlation = None
    if noise.all():
        correlation = find_correlation(centred / noise[..., None].astype(np.float32))
    if correlation is not None and correlation.curves is not None:
        # Second differences see little of such noise.
        pairs = zip(correlation.curves, centred / noise[..., None], strict=True)
        factors = np.sqrt([curve.variance(_finite(channel)).mean() for curve, channel in pairs])
        scaled = zip(correlation.curves, NOISE_AFTER_SCALING / factors, strict=True)
        curves = [curve.rescaled(float(gain), 0) for curve, gain in scaled]
        correlation = dataclasses.replace(correlation, curves=curves)
        noise = noise * factors[:, None, None]
    survives = all(map(_survives_rounding, sample, noise.ravel()))
    clipped = np.array(
        [[(c == c.min()).mean(), (c == c.max()).mean()] for c in map(_finite, centred)]
    )
    return Calibration(offset, noise, survives, None, hot_jump, clipped, correlation, stack)


def _finite(values: NDArray) -> NDArray:
    """The finite values, or a single zero if there are none."""
    finite = np.isfinite(values)
    return values.ravel() if finite.all() else values[finite] if finite.any() else np.zeros(1)


def measure_noise(windows: NDArray) -> float:
    """The root mean square of white noise in (windows, rows, columns)."""
    return _level(_grain(windows))


def _grain(windows: NDArray) -> NDArray:
    """The sizes of second differences along both axes, which cancel most structure (Immerkær
    1996). They are in order, and scaled to the noise's own.
    """
    axes = [axis for axis in (1, 2) if windows.shape[axis] >= 3]
    response = windows if axes else np.zeros(1)
    for axis in axes:
        response = np.diff(response, 2, axis)
    return np.sort(np.abs(_finite(response))) / 6 ** (len(axes) / 2)


def _level(grain: NDArray) -> float:
    # Blank areas count for half the image at most.
    grain = (
        grain[max(2 * np.searchsorted(grain, 0, "right") - grain.size, 0) :] if grain[-1] else grain
    )
    # Outliers must not set the level. A median would, wrongly, find none in sparse photons.
    ceiling = grain[int(0.999 * (grain.size - 1))] or grain[-1]
    return (
        float(ceiling * np.sqrt(np.square(grain.clip(max=ceiling) / ceiling).mean()))
        if ceiling
        else 0.0
    )


def _hot_jump(grain: NDArray) -> float:
    """14 times Gaussian noise, or 4 photons where they are sparse."""
    present = grain[np.searchsorted(grain, 0, "right") :]
    return 6 * float(present[int(0.98 * (present.size - 1))]) if present.size else math.inf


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
