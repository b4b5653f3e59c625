"""NumPy's own format."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from csu_fast.io.image_file import ImageFile, Result
from csu_fast.io.lazy import MappedArray
from csu_fast.io.streams import runs_of


class NpyFile(ImageFile):
    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        mapped = np.lib.format.open_memmap(path, "r")  # which refuses pickled objects
        self._byte_order = mapped.dtype.byteorder
        order = "C" if mapped.flags.c_contiguous else "F"
        array = MappedArray(path, mapped.offset, mapped.shape, mapped.dtype, order)  # type: ignore[arg-type]
        self.series = [self._series_of(array, axes)]

    def write(self, target: Path, results: Sequence[Result]) -> None:
        (series,), (result,) = self.series, results
        dtype = result.dtype.newbyteorder(self._byte_order)
        with target.open("wb") as file:
            header = {"descr": dtype.str, "fortran_order": False, "shape": series.shape}
            np.lib.format.write_array_header_1_0(file, header)
            for run in runs_of(series, result, target.parent):
                file.write(run.astype(dtype, copy=False).data)
