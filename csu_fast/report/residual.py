"""What can be learnt from the part of an image that was removed, with no ground truth."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from csu_fast.noise.grain import Grain

REACH = 8  # of the autocorrelation, in pixels
_CELL = 16
_LEAST_CELLS = 32


@dataclass(frozen=True)
class Residual:
    """Averaged over the channels. A measure is None where the image cannot give it."""

    strength: float | None  # its standard deviation, over the input's noise level
    structure: float | None  # how much coarser it is at the result's edges than in flat areas
    autocorrelation: NDArray  # square, with lag zero in the middle

    @property
    def neighbour_correlation(self) -> float:
        return float(self.autocorrelation[[REACH, REACH + 1], [REACH + 1, REACH]].mean())


def examine(noisy: NDArray, denoised: NDArray) -> Residual:
    """Both are (channels, Y, X), and NaN at the same pixels."""
    removed = noisy - denoised
    strengths, structures = [], []
    for before, after, lost in zip(noisy, denoised, removed, strict=True):
        if noise := Grain(before[None]).level:
            strengths.append(float(np.nanstd(lost)) / noise)
            structures += _structure(after, lost)
    return Residual(_mean(strengths), _mean(structures), _autocorrelation(removed))


def _mean(values: list[float]) -> float | None:
    return sum(values) / len(values) if values else None


def _structure(denoised: NDArray, removed: NDArray) -> list[float]:
    """One value, or none if too little of the image has noise.

    Noise has the same grain at edges as in flat areas, however strong or correlated it is there.
    Lost detail is coarser than noise and lies at the edges.
    """
    coarse = _cell_power(_blur(removed, 2.0))
    fine = _cell_power(removed - _blur(removed, 0.6))
    edges = _cell_power(_blur(denoised, 1.5) - _blur(denoised, 4.0))
    whole = np.isfinite(edges)
    coarse, fine, edges = coarse[whole], fine[whole], edges[whole]
    # Blank and saturated cells have no grain to compare.
    grainy = fine > 0.01 * fine.sum() / max(fine.size, 1)
    if grainy.sum() < _LEAST_CELLS:
        return []
    coarseness, busyness = (power[grainy] / fine[grainy] for power in (coarse, edges))
    flattest, *_, busiest = np.array_split(coarseness[busyness.argsort()], 4)
    return [float(busiest.mean() / flattest.mean())]


def _blur(image: NDArray, sigma: float) -> NDArray:
    radius = math.ceil(3 * sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    for _ in range(2):
        padded = np.pad(image, ((radius, radius), (0, 0)), "symmetric")
        windows = np.lib.stride_tricks.sliding_window_view(padded, weights.size, axis=0)
        image = (windows @ (weights / weights.sum())).T
    return image


def _cell_power(image: NDArray) -> NDArray:
    rows, columns = (length // _CELL for length in image.shape)
    cells = image[: rows * _CELL, : columns * _CELL].reshape(rows, _CELL, columns, _CELL)
    return np.square(cells).mean(axis=(1, 3)).ravel()


def _autocorrelation(removed: NDArray) -> NDArray:
    known = np.isfinite(removed)
    centred = np.where(known, removed - removed[known].sum() / max(known.sum(), 1), 0)
    size = [length + 2 * REACH for length in removed.shape[1:]]  # so that no lag wraps round
    power = np.square(abs(np.fft.rfft2(centred, size))).sum(0)
    lags = np.arange(-REACH, REACH + 1)
    covariance = np.fft.irfft2(power, size)[np.ix_(lags, lags)]
    return covariance / (covariance[REACH, REACH] or 1)
