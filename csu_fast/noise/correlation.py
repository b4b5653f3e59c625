"""How noise is correlated between neighbours, along rows and between colours.

Fine texture has a spectrum too. What tells noise from it is that noise is as strong in blocks
that are fairly flat as in the flattest, that no block escapes it, and that its spectrum levels
off at low frequencies.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from csu_fast.noise.blocks import (
    ACROSS,
    DOWN,
    FREQUENCIES,
    RADIUS,
    SIDE,
    Tiers,
    block_coefficients,
    ring,
    tiers_of,
)
from csu_fast.noise.curve import NoiseCurve, curve_through

_LEAST_BLOCKS = 40
_LOWEST, _LOW, _MIDDLE, _HIGH, _HIGHEST = map(ring, (1, 3, 5, 9, 13), (3, 5, 9, 13, 22))
_FINE = _MIDDLE | _HIGH | _HIGHEST
# Where stripes along rows lie, and the frequencies beside them.
_ROW_STRIPES, _BESIDE = (DOWN >= 6) & (ACROSS == 0), (DOWN >= 6) & np.isin(ACROSS, (1, 2))
# The spectrum is 1 + these times the correlation with the next pixel, across and down.
_COSINES = 2 * np.cos(FREQUENCIES[np.stack([ACROSS, DOWN], axis=-1)])


@dataclass(frozen=True)
class Correlation:
    """Of noise that is scaled to a variance of 1 in every channel.

    Attributes:
        power: (C, SIDE, SIDE), the spectrum of each column of `basis`.
        basis: (C, C), mixtures of the channels whose noise is unrelated.
        curves: each channel's, if the correlation is too strong for a blind spot. Otherwise None.
    """

    power: NDArray
    basis: NDArray
    curves: list[NoiseCurve] | None = None

    @property
    def neighbours(self) -> NDArray:
        """The correlation with the next pixel, across and down."""
        spectrum = self.power.sum(0)
        # The frequencies stop short of π, which is no correlation.
        return np.tensordot(spectrum, _COSINES - _COSINES.mean((0, 1)), 2) / 2 / spectrum.sum()

    @property
    def stripes(self) -> NDArray:
        """The share of the variance that whole rows have in common, and whole columns."""
        spectrum = self.power.sum(0)
        ridges = [(one[:, 0] - one[:, 1]).sum() for one in (spectrum, spectrum.T)]
        return np.clip(ridges / spectrum.sum(), 0, 1)

    @property
    def colours(self) -> NDArray:
        """(C, C), the correlation between a pixel's channels."""
        return self.basis * self.power.mean((1, 2)) @ self.basis.T

    @functools.cached_property
    def has_direction(self) -> bool:
        return bool(np.ptp(self.neighbours) > 0.025 or np.ptp(self.stripes) > 0.02)


def find_correlation(sample: NDArray, levels: NDArray) -> Correlation | None:
    """From (C, windows, rows, columns), in units of each channel's level. None if it is white."""
    if min(sample.shape[2:]) < SIDE:
        return None
    if len(blocks := block_coefficients(sample, levels)) < _LEAST_BLOCKS:
        return None
    means = blocks[:, :, 0, 0] / SIDE
    each = [tiers_of(blocks[:, c : c + 1], means[:, c]) for c in range(len(sample))]
    if np.median([tiers.tail for tiers in each]) > 1.55:
        return None  # the picture hides whatever noise there is
    fine = [tiers.flat[:, _FINE, 0, 0].mean(1) for tiers in each]
    together = each[0]
    if len(each) > 1:
        variances = np.transpose(
            [np.interp(means[:, c], each[c].brightness, level) for c, level in enumerate(fine)]
        )
        scaled = blocks / np.sqrt(variances, dtype=np.float32)[:, :, None, None]
        together = tiers_of(scaled, means.mean(1))
    flat, following = _typical(together)
    spectrum, next_spectrum = (one.trace(axis1=2, axis2=3) for one in (flat, following))
    if not _is_strong(spectrum, next_spectrum) and not _is_striped(together):
        return _slight(flat, spectrum, next_spectrum)

    basis = np.linalg.eigh(flat[_LOW | _FINE].sum(0))[1]
    power, next_power = (
        np.einsum("cb,vucd,db->bvu", basis, one, basis) for one in (flat, following)
    )
    power = np.array(list(map(_without_structure, power, next_power)))
    # By Parseval, a channel's variance is the mean of its spectrum.
    whole = basis**2 @ power.mean((1, 2)) / (basis**2 @ power[:, _FINE].mean(1))
    curves = [
        curve_through(tiers.brightness, level * ratio)
        for tiers, level, ratio in zip(each, fine, whole, strict=True)
    ]
    return Correlation(power / power.mean((1, 2)).sum() * len(power), basis, curves)


def _typical(tiers: Tiers) -> tuple[NDArray, NDArray]:
    """The two spectra at a common level. Some brightnesses occur only at edges, and go unused."""
    spectra = tiers.flat.trace(axis1=3, axis2=4)
    level = spectra[:, _FINE].mean(1)
    coarse = spectra[:, _LOWEST | _LOW].mean(1) / level
    uneven = tiers.following.trace(axis1=3, axis2=4)[:, _FINE].mean(1) / level
    kept = (coarse * uneven).argsort()[: len(level) // 2 + 1]
    flat, following = ((one[kept].T / level[kept]).T.mean(0) for one in tiers[1:3])
    return flat, following


def _ratio(spectrum: NDArray, first: NDArray, second: NDArray) -> float:
    return spectrum[first].mean() / spectrum[second].mean()


def _next_pixel(spectrum: NDArray) -> NDArray:
    """The correlation with it that the high frequencies imply, across and down."""
    high = ring(8, 22)
    terms = np.column_stack([np.ones(high.sum()), _COSINES[high]])
    level, *slopes = np.linalg.lstsq(terms, spectrum[high])[0]
    return np.array(slopes) / level


def _is_strong(flat: NDArray, following: NDArray) -> bool:
    """The less it looks like white noise on a picture, the less even it needs to be."""
    uneven = following[_MIDDLE].mean() / flat[_MIDDLE].mean()
    if _ratio(flat, _HIGH, _HIGHEST) > 3:
        return uneven < 1.65 and _ratio(flat, _LOW, _MIDDLE) < 7
    return uneven < 1.25 and _next_pixel(flat).max() > 0.19


def _is_striped(tiers: Tiers) -> bool:
    """Stripes run through the whole image, so they show at every brightness, in either tier."""
    spectra = np.concatenate(tiers[1:3]).trace(axis1=3, axis2=4)
    for along in spectra, spectra.mT:
        ridges = along[:, _ROW_STRIPES].mean(1) / along[:, _BESIDE].mean(1)
        if np.median(ridges) > 2 and np.quantile(ridges, 0.15) > max(1.7, np.median(ridges) / 2):
            return True
    return False


def _slight(flat: NDArray, spectrum: NDArray, following: NDArray) -> Correlation | None:
    uneven = following[_HIGH].mean() / spectrum[_HIGH].mean()
    next_pixel = _next_pixel(spectrum)
    if _ratio(spectrum, _LOWEST, _MIDDLE) > 1.3 + 4 * next_pixel.sum() or uneven > 1.1:
        next_pixel -= max(next_pixel.min(), 0)  # what both directions share may be texture
    next_pixel = np.where((next_pixel > 0.03) & (uneven < 1.4), next_pixel.clip(max=0.22), 0)

    covariance = flat[_HIGHEST].mean(0)
    colours = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
    if uneven > 1.15 or abs(colours - np.eye(len(colours))).max() < 0.2:
        colours = np.eye(len(colours))
        if not next_pixel.any():
            return None
    strengths, basis = np.linalg.eigh(colours)
    return Correlation(strengths.clip(1e-3)[:, None, None] * (1 + _COSINES @ next_pixel), basis)


def _without_structure(flat: NDArray, following: NDArray) -> NDArray:
    """Takes from the flattest blocks' spectrum the structure that even they hold."""
    rings = [_LOWEST, _LOW, _MIDDLE, _HIGH | _HIGHEST]
    uneven = np.array([following[one].mean() / flat[one].mean() for one in rings])
    power = flat / np.interp(RADIUS, [2, 4, 7, 11], (uneven / uneven[-1]).clip(1)) ** 0.5
    power[_LOWEST] = power[_LOWEST].clip(max=1.5 * power[_LOW].mean())
    for axis in power[:, 0], power[0]:
        axis[:3] = axis[:3].clip(max=1.5 * axis[3:5].mean())
    power[0, 0] = max(power[0, 1], power[1, 0])
    return power
