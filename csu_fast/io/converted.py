"""Vendors' formats, which are read a frame at a time and written as OME-TIFF."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from csu_fast.io import ome
from csu_fast.io.image_file import ImageFile, Result, with_suffix_added
from csu_fast.io.lazy import ChunkedArray
from csu_fast.io.series import Index, check_size
from csu_fast.io.streams import runs_of
from csu_fast.io.tiff_writer import needs_bigtiff

_OME_AXES = set("TZCYXS")


@dataclass(frozen=True)
class Acquisition:
    """An image as its library gives it. Axes other than OME's, such as positions, count series."""

    name: str
    sizes: dict[str, int]
    dtype: np.dtype
    frame: dict[str, int]  # what `read` gives at once, along the axes where that is more than 1
    read: Callable[[dict[str, int]], NDArray]  # takes a frame's start; its axes are in their order
    metadata: dict[str, Any]  # from `ome.calibration`


class ConvertedFile(ImageFile):
    def _hold(self, acquisitions: Sequence[Acquisition], axes: str | None) -> None:
        self.series = []
        self._described: list[tuple[str, dict[str, Any]]] = []
        for one in acquisitions:
            check_size(self.path, tuple(one.frame.values()))
            others = {axis: n for axis, n in one.sizes.items() if axis not in _OME_AXES and n > 1}
            kept = [a for a, n in one.sizes.items() if a in "YX" or (a in _OME_AXES and n > 1)]
            stated = "".join(sorted(kept, key="YXS".find))
            for position in np.ndindex(*others.values()):
                fixed = dict(zip(others, position, strict=True))
                name = " ".join([one.name, *(f"{axis}{at}" for axis, at in fixed.items())])
                part = len(self.series) if others or acquisitions[1:] else None
                array = self._lazy(one, stated, fixed)
                self.series.append(self._series_of(array, axes or stated, part))
                self._described.append((stated, one.metadata | {"Name": name}))

    def _lazy(self, one: Acquisition, axes: str, fixed: dict[str, int]) -> ChunkedArray:
        chunks = tuple(one.frame.get(axis, 1) for axis in axes)
        chunk_at = self._cache.keeping(
            functools.partial(_frame, one, axes, fixed), len(self.series)
        )
        return ChunkedArray(tuple(one.sizes[axis] for axis in axes), one.dtype, chunks, chunk_at)

    @staticmethod
    def result_names(name: Path) -> tuple[Path, Path]:
        return (with_suffix_added(name, ".ome.tif"),) * 2

    def write(self, target: Path, results: Sequence[Result]) -> None:
        contents = list(zip(self.series, results, self._described, strict=True))
        xml = ome.describe([ome.Image(a, s.shape, r.dtype, m) for s, r, (a, m) in contents])
        is_large = needs_bigtiff(
            (
                math.prod(s.shape[: s.lead_ndim]),
                math.prod(s.shape[s.lead_ndim :]) * r.dtype.itemsize,
            )
            for s, r, _ in contents
        )
        with tifffile.TiffWriter(target, bigtiff=is_large, ome=False) as writer:
            for number, (series, result, (axes, _)) in enumerate(contents):
                writer.write(
                    (run.tobytes() for run in runs_of(series, result, target.parent)),
                    shape=series.shape,
                    dtype=result.dtype,
                    photometric="rgb" if "S" in axes and series.shape[-1] >= 3 else "minisblack",
                    planarconfig="contig" if "S" in axes else None,
                    description=None if number else xml.encode(),
                    metadata=None,
                )


def _frame(one: Acquisition, axes: str, fixed: dict[str, int], place: Index) -> NDArray:
    start = {axis: at * one.frame.get(axis, 1) for axis, at in zip(axes, place, strict=True)}
    shape = [min(one.frame.get(axis, 1), one.sizes[axis] - at) for axis, at in start.items()]
    return one.read(fixed | start).reshape(shape)
