"""A result's blocks in the forms that writers need.

A *run* is a flat array of values that follow each other in storage order.
"""

import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from csu_fast.io.image_file import Result
from csu_fast.io.series import BAND_VALUES, Index, Series


def runs_of(series: Series, result: Result, scratch: Path | None) -> Iterator[NDArray]:
    """A band of a planar image holds a part of each sample, so such bands wait in `scratch`."""
    rows_axis = series.axes.index("Y")
    layers = math.prod(series.shape[series.lead_ndim : rows_axis])
    layer_values = math.prod(series.shape[rows_axis:])
    blocks = iter(result.blocks)
    for block in blocks:
        if layers == 1 or block.size == layers * layer_values:
            yield block.ravel()
            continue
        with tempfile.TemporaryFile(dir=scratch) as spool:
            filled = 0
            while filled < layer_values:
                band = next(blocks) if filled else block
                for layer, part in enumerate(band.reshape(layers, -1)):
                    spool.seek((layer * layer_values + filled) * result.dtype.itemsize)
                    spool.write(part.tobytes())
                filled += band.size // layers
            spool.seek(0)
            while data := spool.read(BAND_VALUES * result.dtype.itemsize):
                yield np.frombuffer(data, result.dtype)


def strips(
    runs: Iterable[NDArray], shape: Index, axis: int, rows: int
) -> Iterator[tuple[Index, NDArray]]:
    """Cuts an array of `shape` every `rows` along `axis`. Gives where each strip starts, too."""
    runs, rest = iter(runs), np.empty(0)
    for lead in np.ndindex(shape[:axis]):
        for top in range(0, shape[axis], rows):
            strip_shape = min(rows, shape[axis] - top), *shape[axis + 1 :]
            parts, wanted = [], math.prod(strip_shape)
            while wanted:
                rest = rest if rest.size else next(runs)
                parts.append(rest[:wanted])
                rest, wanted = rest[wanted:], wanted - parts[-1].size
            yield (
                (*lead, top),
                (np.concatenate(parts) if parts[1:] else parts[0]).reshape(strip_shape),
            )


def assembled(series: Series, result: Result) -> NDArray:
    """The whole result, for a format that is encoded in one go."""
    values, filled = np.empty(math.prod(series.shape), result.dtype), 0
    for run in runs_of(series, result, None):
        values[filled : filled + run.size] = run
        filled += run.size
    return values.reshape(series.shape)
