"""Bayer mosaics as four half-size planes, which is how networks take them."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io.image_file import ImageFile, Result
from csu_fast.io.series import Selection, Series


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
    sides = (height + 1) // 2, (width + 1) // 2

    def read(index: Selection) -> NDArray:
        *frames, samples, rows, columns = index + (slice(None),) * (len(lead) + 3 - len(index))
        sites, cells = [], []
        for span, side in zip((rows, columns), sides, strict=True):
            assert isinstance(span, slice)
            start, stop, _ = span.indices(side)
            margin = min(start, 1)  # what an odd side's last cell is mirrored from
            sites.append(slice(2 * (start - margin), 2 * stop))
            cells.append(slice(margin, None))
        return pack(series.read((*frames, *sites)))[..., samples, cells[0], cells[1]]

    return dataclasses.replace(
        series,
        axes=f"{series.axes[:-2]}SYX",
        shape=(*lead, 4, *sides),
        read=read,
        packed=True,
    )


class MosaicFile(ImageFile):
    """Reads another file's series packed, and writes them back as mosaics."""

    def __init__(self, file: ImageFile) -> None:
        self._file, self.path = file, file.path
        self.companions, self.left_out = file.companions, file.left_out
        try:
            self.series = [packed(series) for series in file.series]
        except InputError:
            file.close()
            raise

    def write(self, target: Path, results: Sequence[Result]) -> None:
        def unpacked(result: Result, planes: Series, mosaic: Series) -> Iterator[NDArray]:
            height, width = mosaic.shape[-2:]
            for (*_, rows), block in zip(planes.block_indices(), result.blocks, strict=True):
                assert isinstance(rows, slice)
                yield unpack(block, (height - 2 * rows.start, width))

        sources = zip(results, self.series, self._file.series, strict=True)
        self._file.write(target, [Result(one[0].dtype, unpacked(*one)) for one in sources])

    def close(self) -> None:
        self._file.close()
