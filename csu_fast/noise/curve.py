"""Noise variance against brightness."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_BINS, _FEWEST_BINS = 16, 4
_FLAT_SHARE, _FEWEST_FLAT = 0.25, 256
_MOST_PIXELS = 2**18
LEAST_VARIANCE = 1e-6


class NoiseCurve(NamedTuple):
    """The lower of two lines, and at least `floor`. The first is shot noise plus read noise. The
    second bends it down, as gamma or clipping does, or is the same line.
    """

    slope: Any
    intercept: Any
    upper_slope: Any
    upper_intercept: Any
    floor: Any

    def variance(self, brightness: Any) -> Any:
        """Of an array or a tensor."""
        upper = self.upper_slope * brightness + self.upper_intercept
        return (self.slope * brightness + self.intercept).clip(max=upper).clip(min=self.floor)

    def rescaled(self, gain: float, offset: float) -> "NoiseCurve":
        """The curve of ``gain * values + offset``."""
        lines = (
            (slope * gain, (intercept * gain - slope * offset) * gain)
            for slope, intercept in (self[:2], self[2:4])
        )
        return NoiseCurve(*next(lines), *next(lines), self.floor * gain**2)


def curve_through(brightness: NDArray, variance: NDArray) -> NoiseCurve:
    """Through points in order of brightness. It bends only if one line clearly will not do."""
    # Empty or saturated areas have no noise at all, and say nothing about the rest.
    informative = variance > 0.01 * np.median(variance)
    if not informative.any():
        return NoiseCurve(0.0, LEAST_VARIANCE, 0.0, LEAST_VARIANCE, LEAST_VARIANCE)
    x, y = brightness[informative], variance[informative]
    floor = float(y.min()) / 2

    def misfit(curve: NoiseCurve) -> float:
        return np.square(curve.variance(x) / y - 1).mean()

    straight = NoiseCurve(*_line(x, y) * 2, floor)
    bent = [
        NoiseCurve(*_line(x[:at], y[:at]), *_line(x[at - 1 :], y[at - 1 :]), floor)
        for at in range(2, len(x))
    ]
    best = min(bent, key=misfit, default=straight)
    return best if misfit(straight) > max(3 * misfit(best), 0.07**2) else straight


def _line(x: NDArray, y: NDArray) -> tuple[float, float]:
    """By least squares on the relative error."""
    weight = y**-2 / (y**-2).sum()
    x_mean, y_mean = weight @ x, weight @ y
    slope = weight @ ((x - x_mean) * (y - y_mean)) / (weight @ (x - x_mean) ** 2 + 1e-5 * y_mean)
    return float(slope), float(y_mean - slope * x_mean)


def fit_noise_curve(noisy: NDArray, mean: NDArray, variance: NDArray) -> NoiseCurve:
    """Fits to flat pixel lists. `mean` and `variance` predict each pixel without seeing it.

    A blind prediction's error is the noise plus whatever structure it missed. At each brightness
    the pixels of least predicted variance miss the least, and choosing them is unbiased because
    the prediction never saw their noise.
    """
    step = len(noisy) // _MOST_PIXELS + 1 | 1  # odd, so as not to follow a column
    noisy, mean, variance = (v[::step].astype(np.float64) for v in (noisy, mean, variance))
    bins = max(1, min(_BINS, len(noisy) // 1024), min(_FEWEST_BINS, len(noisy) // 128))
    order = mean.argsort(kind="stable")[: len(mean) // bins * bins].reshape(bins, -1)
    brightness, predicted, error = mean[order], variance[order], (noisy - mean)[order] ** 2

    # Within a bin variance rises with brightness too. Flatness is what that trend leaves over.
    centred = brightness - brightness.mean(1, keepdims=True)
    trend = (centred * predicted).sum(1) / ((centred**2).sum(1) + 1e-30)
    expected = (predicted.mean(1, keepdims=True) + trend[:, None] * centred).clip(LEAST_VARIANCE)
    count = max(_FEWEST_FLAT, int(_FLAT_SHARE * order.shape[1]))
    flattest = (predicted / expected).argsort(axis=1, kind="stable")[:, :count]
    x, y = (np.take_along_axis(values, flattest, 1).mean(1) for values in (brightness, error))
    return curve_through(x, y)
