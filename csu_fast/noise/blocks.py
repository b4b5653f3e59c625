"""The spectrum of the flattest blocks at each brightness, after Ponomarenko et al. 2007.

Half of a block's DCT coefficients choose the block and the other half measure it, so the choice
does not favour weak noise.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

SIDE = 16
FREQUENCIES = np.pi * np.arange(SIDE) / SIDE  # in radians a pixel, along either side of a spectrum
DOWN, ACROSS = np.indices((SIDE, SIDE))
RADIUS = np.hypot(DOWN, ACROSS)

_DCT = np.cos(FREQUENCIES[:, None] * (np.arange(SIDE) + 0.5)).astype(np.float32)
_DCT /= np.linalg.norm(_DCT, axis=1, keepdims=True)
# Every product here is small. A large one would wake NumPy's own threads, which then spin against
# the network's.
_DCT_T = _DCT.T.copy()
_HALVES = [(parity == (DOWN + ACROSS) % 2) & (RADIUS > 0) for parity in (0, 1)]
_BLOCKS, _BINS, _LEAST_IN_A_BIN = 1600, 8, 100
_AT_ONCE = 100
_FLAT, _FOLLOWING = (0, 0.15), (0.25, 0.5)  # as shares of a bin, flattest first


def ring(inner: float, outer: float) -> NDArray:
    """Without the axes, where stripes and upright edges lie."""
    return (inner <= RADIUS) & (outer > RADIUS) & (DOWN > 0) & (ACROSS > 0)


class Tiers(NamedTuple):
    """By brightness. The spectra are covariances between channels: (bins, SIDE, SIDE, C, C)."""

    brightness: NDArray
    flat: NDArray
    following: NDArray  # of the next flattest. Noise is as strong there, and structure stronger
    tail: float  # how much flatter the very flattest blocks are. Noise sets a floor, so about 1.2


def block_coefficients(sample: NDArray, units: NDArray) -> NDArray:
    """(blocks, C, SIDE, SIDE) from (C, windows, rows, columns). Leaves out gaps and blank areas."""
    stride = min(max(round(math.sqrt(sample[0].size / _BLOCKS)), SIDE // 2), 2 * SIDE)
    views = sliding_window_view(sample, (SIDE, SIDE), (2, 3))[:, :, ::stride, ::stride]
    blocks = np.divide(np.moveaxis(views, 0, 3), units.astype(np.float32), order="C")
    with np.errstate(invalid="ignore"):
        coefficients = blocks.reshape(-1, len(sample), SIDE, SIDE)
        # In place and in parts: faulting in large temporaries would cost more than the products.
        for start in range(0, len(coefficients), _AT_ONCE):
            part = coefficients[start : start + _AT_ONCE]
            np.matmul(_DCT @ part, _DCT_T, out=part)
        fine = coefficients.reshape(len(coefficients), len(sample), 2, -1)[:, :, 1]
        detail = np.vecdot(fine, fine)
    kept = ((detail > 1e-4) & (detail < np.inf)).all(1)
    return coefficients if kept.all() else coefficients[kept]


def tiers_of(coefficients: NDArray, brightness: NDArray) -> Tiers:
    count, channels = coefficients.shape[:2]
    bins = min(max(count // _LEAST_IN_A_BIN, 1), _BINS)
    by_bin = brightness.argsort()[: count // bins * bins].reshape(bins, -1)
    energy = functools.reduce(np.add, np.square(coefficients).swapaxes(0, 1)).reshape(count, -1)
    spectra = np.zeros((2, bins, SIDE, SIDE, channels, channels))
    for chooser, measured in _HALVES, _HALVES[::-1]:
        roughness = np.vecdot(energy, (chooser & (RADIUS < 11)).ravel().astype(np.float32))
        ranked = np.take_along_axis(by_bin, roughness[by_bin].argsort(1), 1)
        for spectrum, shares in zip(spectra, (_FOLLOWING, _FLAT), strict=True):
            chosen = ranked[:, slice(*(math.ceil(share * ranked.shape[1]) for share in shares))]
            values = np.moveaxis(coefficients[chosen].reshape(*chosen.shape, channels, -1), 2, 0)
            for c, d in itertools.combinations_with_replacement(range(channels), 2):
                products = np.einsum("bnf,bnf->bf", values[c], values[d]) / chosen.shape[1]
                spectrum[:, measured, c, d] = spectrum[:, measured, d, c] = products[
                    :, measured.ravel()
                ]
    fine = np.sort(np.vecdot(energy, ring(5, 13).ravel().astype(np.float32))[by_bin])
    least, flat = (fine[:, int(share * fine.shape[1])] for share in (0.03, _FLAT[1]))
    return Tiers(brightness[chosen].mean(1), spectra[1], spectra[0], float(np.median(flat / least)))
