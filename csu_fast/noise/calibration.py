"""What the noise of a series' channels is like, from a fixed, bounded sample.

Every plane of a group is scaled alike, so tiles have no seams and frames do not flicker.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io.lazy import ChunkCache
from csu_fast.io.series import Index, Series
from csu_fast.noise.correlation import Correlation, find_correlation
from csu_fast.noise.grain import Grain, finite, row_step
from csu_fast.noise.hot_pixels import without_hot_pixels
from csu_fast.noise.stacks import CONTEXT, StackAxis, find_stack_axis, spread_frames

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
        scaled = np.subtract(plane, self.zero.astype(exact), dtype=exact, order="C")
        scaled *= (1 / np.where(self.unit > 0, self.unit, np.inf)).astype(exact)
        return scaled.astype(np.float32, copy=False)

    def mended(self, plane: NDArray) -> NDArray:
        """Without its hot pixels. Models of a fixed scale take their input as it is."""
        if self.hot_jump is None or self.white is not None:
            return plane
        return without_hot_pixels(plane, self.hot_jump)

    def context(
        self,
        series: Series,
        group: int,
        frame: int,
        *window: slice,
        cache: ChunkCache | None = None,
    ) -> list[NDArray]:
        """A window of each neighbouring plane, normalised. A plane that is not there is zeros.

        A `cache` for this series spares preparing a plane again for each of its neighbours.
        """
        sides = zip(series.plane_shape, (slice(None), *window, slice(None)), strict=False)
        parts = [range(side)[part] for side, part in sides]

        def prepared(place: Index) -> NDArray:
            return self.normalise(self.mended(series.window(group, place[0], *window)))

        at = prepared if cache is None else cache.keeping(prepared, (group, *parts))
        return [
            np.zeros(list(map(len, parts)), np.float32) if n is None else at((n,))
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


def _sample(series: Series, group: int) -> NDArray:
    """(depth, windows, rows, columns), spread over the frames and over each frame."""
    _, height, width = series.plane_shape
    frames = spread_frames(series, _SAMPLE_FRAMES)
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
            windows.append(window)
    return np.ascontiguousarray(np.stack(windows, axis=1))


def _calibrate_sample(sample: NDArray, stack: StackAxis | None) -> Calibration:
    step = row_step(sample[0])
    offset, centred = _centred(sample, step)
    grains = list(map(Grain, centred))
    hot_jump = np.array([grain.hot_jump for grain in grains])[:, None, None]
    tall = centred.reshape(len(sample), -1, sample.shape[3])
    if (mended := without_hot_pixels(tall, hot_jump)) is not tall:
        drift, centred = _centred(mended.reshape(sample.shape), step)
        offset, grains = offset + drift, list(map(Grain, centred))
    noise = np.array([grain.level for grain in grains])[:, None, None]
    values = [finite(channel[:, ::step]) for channel in centred]

    correlation = None
    if noise.all():
        correlation = find_correlation(centred, noise)
    if correlation is not None and correlation.curves is not None:
        # Second differences see little of such noise.
        by_channel = zip(correlation.curves, values, noise.flat, strict=True)
        factors = np.sqrt([curve.variance(x / level).mean() for curve, x, level in by_channel])
        scaled = zip(correlation.curves, NOISE_AFTER_SCALING / factors, strict=True)
        curves = [curve.rescaled(float(gain), 0) for curve, gain in scaled]
        correlation = dataclasses.replace(correlation, curves=curves)
        noise = noise * factors[:, None, None]
    survives = all(map(_survives_rounding, sample, noise.ravel()))
    clipped = np.array([[(x == x.min()).mean(), (x == x.max()).mean()] for x in values])
    return Calibration(offset, noise, survives, None, hot_jump, clipped, correlation, stack)


def _centred(sample: NDArray, step: int) -> tuple[NDArray, NDArray]:
    """Each channel's mean, and what is left in float32."""
    means = np.array([finite(channel[:, ::step]).mean(dtype=np.float64) for channel in sample])
    exact = np.result_type(sample.dtype, np.float32)
    centred = np.subtract(sample, means.astype(exact)[:, None, None, None], dtype=exact)
    return means[:, None, None], centred.astype(np.float32, copy=False)


def _survives_rounding(windows: NDArray, noise: float) -> bool:
    """Whether whole numbers can hold the result, judged on local means that stand in for it."""
    # From 3 counts of noise up, the result's own error is well above the rounding's 0.29.
    if not 0 < noise < 3:
        return True
    count, rows, columns = windows.shape
    tall, wide = min(_CELL, rows), min(_CELL, columns)
    cells = windows[:, : rows - rows % tall, : columns - columns % wide]
    means = finite(cells.reshape(count, rows // tall, tall, -1, wide).mean((2, 4), np.float64))
    error = np.rint(means) - means
    keeps_contrast = np.sqrt(np.square(error).mean()) <= 0.1 * means.std()
    return bool(keeps_contrast and abs(error.mean()) <= 0.005 * abs(means.mean()))
