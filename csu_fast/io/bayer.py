"""Bayer mosaics as four half-size planes, which is how networks take them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io.image_file import ImageFile, Result
from csu_fast.io.series import Series


def pack(mosaic: NDArray) -> NDArray:
    """(..., H, W) to (..., 4, H/2, W/2), where plane 2i + j is ``mosaic[..., i::2, j::2]``.

    An odd side is first mirrored by one pixel, which keeps the pattern.
    """
    margins = [(0, 0)] * (mosaic.ndim - 2) + [(0, side % 2) for side in mosaic.shape[-2:]]
    even = np.pad(mosaic, margins, "reflect")
    return np.stack([even[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], axis=-3)


def unpack(planes: NDArray, sides: Sequence[int] | None = None) -> NDArray:
    """The inverse of `pack`. `sides` are the mosaic's height and width, needed if one is odd."""
    *lead, _, height, width = planes.shape
    cells = np.moveaxis(planes.reshape(*lead, 2, 2, height, width), (-4, -3), (-3, -1))
    rows, columns = sides or (None, None)
    return cells.reshape(*lead, 2 * height, 2 * width)[..., :rows, :columns]


def packed(series: Series) -> Series:
    if not series.axes.endswith("YX") or "S" in series.axes:
        raise InputError(series.name, f"has axes {series.axes}, so it is no Bayer mosaic")
    *lead, height, width = series.shape
    return dataclasses.replace(
        series,
        axes=f"{series.axes[:-2]}SYX",
        shape=(*lead, 4, (height + 1) // 2, (width + 1) // 2),
        read=lambda index: pack(series.read(index)),
        stored_ndim=series.stored_ndim + 1,
        packed=True,
    )


class MosaicFile(ImageFile):
    """Reads another file's series packed, and writes them back as mosaics."""

    def __init__(self, file: ImageFile) -> None:
        self._file, self.path, self.companions = file, file.path, file.companions
        try:
            self.series = [packed(series) for series in file.series]
        except InputError:
            file.close()
            raise

    def write(self, target: Path, results: Sequence[Result]) -> None:
        def unpacked(result: Result, series: Series) -> Result:
            return Result(result.dtype, (unpack(b, series.shape[-2:]) for b in result.blocks))

        self._file.write(target, list(map(unpacked, results, self._file.series)))

    def close(self) -> None:
        self._file.close()
