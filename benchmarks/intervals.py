"""How often a model's 90% intervals hold the reference."""

import numpy as np

from benchmarks.datasets import fitted

_Z = 1.645
_BANDS = 5


def score(model, pairs, frames=None):
    """A real reference is a mean of `frames` noisy ones, stored in whole numbers. It is fitted to
    the result, and its own noise widens the interval. The bands are each image's fifths by
    the result's brightness.
    """
    covered, widths = [], []
    for noisy, reference in pairs:
        result, spread = model.predict(noisy, dtype="float32"), model.uncertainty(noisy)
        own = 0
        bands = result.argsort(axis=None)[: result.size // _BANDS * _BANDS].reshape(_BANDS, -1)
        if frames:
            reference = fitted(reference, result)
            levels = np.square(noisy - reference).ravel()[bands].mean(1)
            own = np.interp(result, result.ravel()[bands].mean(1), levels) / frames + 1 / 12
        inside = abs(result - reference) <= _Z * np.sqrt(spread**2 + own)
        covered.append(inside.ravel()[bands].mean(1))
        widths.append(2 * _Z * spread.mean())
    by_band = np.mean(covered, axis=0)
    figures = by_band.mean(), by_band.min(), by_band.max(), np.mean(widths)
    return dict(
        zip(("covered", "least_band", "most_band", "width"), map(float, figures), strict=True)
    )
