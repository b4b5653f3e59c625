"""MRC, the format of electron microscopy."""

import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mrcfile import utils  # type: ignore[import-untyped]
from mrcfile.constants import IMAGE_STACK_SPACEGROUP  # type: ignore[import-untyped]
from mrcfile.dtypes import HEADER_DTYPE  # type: ignore[import-untyped]

from csu_fast.errors import InputError
from csu_fast.io.image_file import ImageFile, Result
from csu_fast.io.lazy import MappedArray
from csu_fast.io.streams import runs_of

_BIG_ENDIAN_STAMP = 0x11
_IMOD_STAMP, _IMOD_STAMP_OFFSET = 1146047817, 152


class MrcFile(ImageFile):
    """The result has its input's header and extended header, with new statistics."""

    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        # Not mrcfile's reader, which insists on marks that many acquisition programs leave out,
        # or else allocates whatever a bad header claims.
        with path.open("rb") as file:
            data = file.read(HEADER_DTYPE.itemsize)
        if len(data) < HEADER_DTYPE.itemsize:
            raise InputError(path, "is cut short")
        stamp = np.frombuffer(data, HEADER_DTYPE)["machst"][0, 0]
        self._byte_order: Any = ">" if stamp == _BIG_ENDIAN_STAMP else "<"
        header: Any = np.rec.fromstring(data, HEADER_DTYPE.newbyteorder(self._byte_order))
        self._header = header = header.reshape(())
        shape, dtype = utils.data_shape_from_header(header), utils.data_dtype_from_header(header)
        offset = header.nbytes + int(header.nsymbt)
        if (
            min(*shape, header.nsymbt) < 0
            or offset + math.prod(shape) * dtype.itemsize > path.stat().st_size
        ):
            raise InputError(path, "is cut short, or its header is not MRC's")
        dtype = np.dtype(np.uint8) if self._has_unsigned_bytes() else dtype
        self._array = MappedArray(path, offset, shape, dtype)
        is_stack = header.ispg == IMAGE_STACK_SPACEGROUP and len(shape) == 3
        stated = "IYX" if is_stack else "IZYX"[-len(shape) :]
        self.series = [self._series_of(self._array, axes or stated)]

    def _has_unsigned_bytes(self) -> bool:
        """The standard's bytes are signed. IMOD's are not, unless a flag says so, and other
        programs show by their maximum that theirs are not.
        """
        layout = f"{self._byte_order}ii"
        stamp, flags = struct.unpack_from(layout, self._header.tobytes(), _IMOD_STAMP_OFFSET)
        header = self._header
        is_past_signed = 0 <= header.dmin <= header.dmax and 127 < header.dmax <= 255
        return header.mode == 0 and (not flags & 1 if stamp == _IMOD_STAMP else is_past_signed)

    def write(self, target: Path, results: Sequence[Result]) -> None:
        (series,), (result,), header = self.series, results, self._header.copy()
        if result.dtype != series.dtype:
            header.mode = utils.mode_from_dtype(result.dtype)
        lowest, highest, total, squares = math.inf, -math.inf, 0.0, 0.0
        with self.path.open("rb") as source, target.open("wb") as file:
            file.write(source.read(self._array.offset))
            for run in runs_of(series, result, target.parent):
                file.write(run.astype(result.dtype.newbyteorder(self._byte_order), copy=False).data)
                values = run[np.isfinite(run)].astype(np.float64)
                lowest, highest = values.min(initial=lowest), values.max(initial=highest)
                total, squares = total + values.sum(), squares + np.square(values).sum()
            count = math.prod(series.shape)
            header.dmin, header.dmax, header.dmean = lowest, highest, total / count
            header.rms = math.sqrt(max(squares / count - (total / count) ** 2, 0))
            file.seek(0)
            file.write(header.tobytes())
