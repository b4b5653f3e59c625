"""White noise's level, from second differences, which cancel most structure (Immerkær 1996)."""

import math

import numpy as np
from numpy.typing import NDArray

_ENOUGH_PIXELS = 2**17


def finite(values: NDArray) -> NDArray:
    """The finite values, or a single zero if there are none."""
    known = np.isfinite(values)
    return values.ravel() if known.all() else values[known] if known.any() else np.zeros(1)


def row_step(windows: NDArray) -> int:
    """Of (windows, rows, columns): every row of a small sample, and a third of a large one's."""
    return 3 if windows.size > _ENOUGH_PIXELS else 1


class Grain:
    """Of (windows, rows, columns)."""

    def __init__(self, windows: NDArray) -> None:
        response, step, axes = windows, row_step(windows), 0
        with np.errstate(invalid="ignore"):
            if windows.shape[1] >= 3:
                above, middle, below = (
                    windows[:, start:][:, : windows.shape[1] - 2 : step] for start in range(3)
                )
                response, axes = (below - middle) - (middle - above), 1
            if windows.shape[2] >= 3:
                response, axes = np.diff(response, 2), axes + 1
        self._sizes = np.sort(np.abs(finite(response))) if axes else np.zeros(1)
        self._gain = 6 ** (axes / 2)
        self._blanks = int(np.searchsorted(self._sizes, 0, "right"))

    @property
    def level(self) -> float:
        """The noise's root mean square. Blank areas count for half the image at most."""
        sizes = self._sizes[max(2 * self._blanks - len(self._sizes), 0) :]
        if not len(sizes):
            return 0.0
        # Outliers must not set the level. A median would, wrongly, find none in sparse photons.
        ceiling = sizes[math.ceil(0.999 * (len(sizes) - 1))]
        return (
            float(ceiling)
            * math.sqrt(np.square(sizes.clip(max=ceiling) / ceiling).mean())
            / self._gain
        )

    @property
    def hot_jump(self) -> float:
        """14 times Gaussian noise, or 4 photons where they are sparse."""
        sizes = self._sizes[self._blanks :]
        return (
            6 * float(sizes[int(0.98 * (len(sizes) - 1))]) / self._gain if len(sizes) else math.inf
        )
