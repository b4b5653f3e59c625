"""PSNR and SSIM, as the denoising literature computes them."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

_GAUSSIAN = np.exp(-(np.arange(-5, 6) ** 2) / (2 * 1.5**2))
WINDOWS = {"gaussian": _GAUSSIAN / _GAUSSIAN.sum(), "box": np.full(7, 1 / 7)}


def psnr(image: ArrayLike, reference: ArrayLike, peak: float = 255) -> float:
    """In dB, over all pixels and channels."""
    error = np.square(np.subtract(image, reference, dtype=np.float64)).mean()
    return 10 * math.log10(peak**2 / error) if error else math.inf


def ssim(
    image: ArrayLike, reference: ArrayLike, peak: float = 255, window: str = "gaussian"
) -> float:
    """The mean over the last two axes' valid region, and over any others, such as colour.

    "gaussian" is Wang et al.'s 11×11 window. "box" is scikit-image's default, 7×7.
    """
    x, y, taps = np.asarray(image, np.float64), np.asarray(reference, np.float64), WINDOWS[window]
    if min(x.shape[-2:]) < len(taps):
        raise ValueError(f"SSIM needs at least {len(taps)}×{len(taps)} pixels, not {x.shape[-2:]}")

    def local_mean(values: NDArray) -> NDArray:
        for axis in -2, -1:
            values = np.einsum("...t,t", sliding_window_view(values, len(taps), axis), taps)
        return values

    mean_x, mean_y = local_mean(x), local_mean(y)
    unbiased = 49 / 48 if window == "box" else 1
    variances = unbiased * (local_mean(x * x + y * y) - mean_x**2 - mean_y**2)
    covariance = unbiased * (local_mean(x * y) - mean_x * mean_y)
    c1, c2 = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    brightness = (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1)
    return float(np.mean(brightness * (2 * covariance + c2) / (variances + c2)))


def as_stored(image: NDArray, peak: float, whole_numbers: bool) -> NDArray:
    """Clipped to [0, peak], and rounded half up, as a result is before the field scores it."""
    clipped = np.clip(image.astype(np.float64), 0, peak)
    return np.floor(clipped + 0.5) if whole_numbers else clipped
