"""Noise variance against brightness, fitted to a blind-spot network's errors."""

from dataclasses import dataclass

from torch import Tensor

_BINS = 16
_FLAT_SHARE = 0.25
_MOST_PIXELS = 2**17
_LEAST_VARIANCE = 1e-6


@dataclass(frozen=True)
class NoiseCurve:
    """variance = max(slope · brightness + intercept, floor): shot noise plus read noise."""

    slope: float
    intercept: float
    floor: float

    def variance(self, brightness: Tensor) -> Tensor:
        return (self.slope * brightness + self.intercept).clamp_min(self.floor)


def fit_noise_curve(noisy: Tensor, mean: Tensor, variance: Tensor) -> NoiseCurve:
    """Fits to flat pixel lists. `mean` and `variance` predict each pixel without seeing it.

    A blind prediction's error is the noise plus whatever structure it missed. At each brightness
    the pixels of least predicted variance miss the least, and choosing them is unbiased because
    the prediction never saw their noise.
    """
    step = len(noisy) // _MOST_PIXELS + 1 | 1  # odd, so as not to follow a column
    noisy, mean, variance = (v[::step].double().cpu() for v in (noisy, mean, variance))
    bins = max(1, min(_BINS, len(noisy) // 256))
    order = mean.argsort(stable=True)[: len(mean) // bins * bins].view(bins, -1)
    brightness, predicted, error = mean[order], variance[order], (noisy - mean)[order].square()

    # Within a bin variance rises with brightness too. Flatness is what that trend leaves over.
    centred = brightness - brightness.mean(1, keepdim=True)
    trend = (centred * predicted).sum(1, keepdim=True) / (centred.square().sum(1, True) + 1e-30)
    expected = (predicted.mean(1, keepdim=True) + trend * centred).clamp_min(_LEAST_VARIANCE)
    count = max(1, int(_FLAT_SHARE * order.shape[1]))
    flattest = (predicted / expected).argsort(dim=1, stable=True)[:, :count]
    x = brightness.gather(1, flattest).mean(1)
    y = error.gather(1, flattest).mean(1)

    # Empty or saturated areas have no noise at all, and say nothing about the rest.
    informative = y > 0.01 * y.mean()
    if not informative.any():
        return NoiseCurve(0.0, _LEAST_VARIANCE, _LEAST_VARIANCE)
    x, y = x[informative], y[informative]
    weight = y.pow(-2) / y.pow(-2).sum()  # least squares on the relative error
    x_mean, y_mean = weight @ x, weight @ y
    slope = weight @ ((x - x_mean) * (y - y_mean)) / (weight @ (x - x_mean).square() + 1e-6)
    floor = max(float(y.min()) / 2, _LEAST_VARIANCE)
    return NoiseCurve(float(slope), float(y_mean - slope * x_mean), floor)
