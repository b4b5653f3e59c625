"""The lower resolutions of a result."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from csu_fast.io.series import BAND_VALUES, Index


def reduced_runs(full: Any, shape: Index, rows_axis: int) -> Iterator[NDArray]:
    """The lazy array `full`, averaged down to `shape`, in storage order."""
    edges = [_edges(large, small) for large, small in zip(full.shape, shape, strict=True)]
    rows = max(BAND_VALUES * math.prod(shape[: rows_axis + 1]) // math.prod(full.shape), 1)
    for lead in np.ndindex(shape[:rows_axis]):
        for top in range(0, shape[rows_axis], rows):
            cuts = [edges[axis][at : at + 2] for axis, at in enumerate(lead)]
            cuts += [edges[rows_axis][top : top + rows + 1], *edges[rows_axis + 1 :]]
            means = full[tuple(slice(int(cut[0]), int(cut[-1])) for cut in cuts)]
            for axis, cut in enumerate(cuts):
                if len(cut) - 1 < means.shape[axis]:
                    counts = np.diff(cut).reshape(-1, *[1] * (len(shape) - axis - 1))
                    means = np.add.reduceat(means, cut[:-1] - cut[0], axis, np.float64) / counts
            yield (means if full.dtype.kind == "f" else np.rint(means)).astype(full.dtype).ravel()


def _edges(large: int, small: int) -> NDArray:
    """Where each reduced pixel starts and ends. A whole factor is kept, whatever is left over."""
    factor = round(large / small)
    if factor and small in (large // factor, math.ceil(large / factor)):
        return np.minimum(np.arange(small + 1) * factor, large)
    return np.arange(small + 1) * large // small
