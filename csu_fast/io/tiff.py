"""Reading TIFF in its many flavours, a page at a time."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPageSeries

from csu_fast.errors import InputError
from csu_fast.io.image_file import ImageFile, Result, reading
from csu_fast.io.series import Index, Series, guess_axes
from csu_fast.io.tiff_writer import write_like

_INTENSITIES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)


@contextlib.contextmanager
def _damage_reports() -> Iterator[list[str]]:
    """tifffile logs a broken page chain or series, then carries on with what is left of it."""
    reports: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.levelno >= logging.ERROR and "TiffTag" not in message:
            reports.append(message.rpartition("> ")[2])
        return False

    tifffile.logger().addFilter(collect)
    try:
        yield reports
    finally:
        tifffile.logger().removeFilter(collect)


def _why_not_intensities(stored: TiffPageSeries) -> str | None:
    page = stored.keyframe
    if stored.dtype.kind not in "uif":
        return f"{stored.dtype} values are not intensities"
    if page.photometric == PHOTOMETRIC.PALETTE:
        # A display LUT changes smoothly from one value to the next. A palette of colours jumps.
        assert page.colormap is not None
        jumps = np.abs(np.diff(page.colormap.astype(np.int64))).max(axis=0) > 2**16 // 8
        return "its values index a palette" if jumps.sum() > 2 and stored.kind != "imagej" else None
    if page.photometric not in _INTENSITIES:
        return f"{PHOTOMETRIC(page.photometric).name} pixels are not intensities"
    return None


def _page_ndim(stored: TiffPageSeries) -> int:
    """How many trailing axes one page spans."""
    sizes = (math.prod(stored.shape[-ndim:]) for ndim in range(2, stored.ndim + 1))
    return next((2 + i for i, n in enumerate(sizes) if n >= stored.keyframe.size), stored.ndim)


class TiffFile(ImageFile):
    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        with contextlib.ExitStack() as opened, _damage_reports() as damage:
            self._tiff = opened.enter_context(tifffile.TiffFile(path))
            stored = self._tiff.series
            if damage or not stored:
                raise InputError(path, f"is damaged or cut short ({[*damage, 'no image'][0]})")
            reasons = [_why_not_intensities(series) for series in stored]
            if all(reasons):
                raise InputError(path, reasons[0])
            for series in stored:
                self._check_complete(series)
            self._denoised = [i for i, reason in enumerate(reasons) if reason is None]
            self.series = [self._describe(i, axes) for i in self._denoised]
            opened.pop_all()

    def _check_complete(self, stored: TiffPageSeries) -> None:
        if stored.dataoffset is not None and stored.parent is self._tiff:
            complete = stored.dataoffset + stored.nbytes <= self._tiff.filehandle.size
        else:
            pages = list(stored) if stored.kind in ("ome", "mmstack") else [stored[-1]]
            if missing := sum(page is None for page in pages):
                cause = f"{missing} of its {len(pages)} planes are missing; is it part of a set?"
                raise InputError(self.path, cause)
            present = [page for page in pages if page is not None]
            last = present[-1]
            end = max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=False)))
            complete = end <= last.parent.filehandle.size
            files = {Path(page.parent.filehandle.path).resolve() for page in present}
            self.companions |= files - {self.path.resolve()}
        if not complete:
            raise InputError(self.path, "is cut short: its pixels run past the end of the file")

    def _describe(self, number: int, axes: str | None) -> Series:
        stored = self._tiff.series[number]
        if stored.kind == "shaped" and "axes" not in (self._tiff.shaped_metadata or [])[number]:
            # A bare array saved by tifffile, whose tags take any 3 or 4 frames for colour.
            axes = axes or guess_axes(stored.shape)
        series = Series(
            name=f"{self.path}" if len(self._denoised) == 1 else f"{self.path} [{number}]",
            axes=axes or stored.axes,
            shape=stored.shape,
            dtype=stored.dtype,
            read=lambda lead: self._read(stored, lead),
            stored_ndim=_page_ndim(stored),
        )
        extra = stored.keyframe.extrasamples
        if extra and extra[-1] != EXTRASAMPLE.UNSPECIFIED and "S" in series.axes:
            return dataclasses.replace(series, alpha=1)
        return series

    def _read(self, stored: TiffPageSeries, lead: Index) -> NDArray:
        shape = stored.shape[len(lead) :]
        count = math.prod(shape)
        start = count * int(np.ravel_multi_index(lead, stored.shape[: len(lead)])) if lead else 0
        with reading(self.path), _damage_reports():
            if stored.dataoffset is not None and stored.parent is self._tiff:
                dtype = stored.dtype.newbyteorder(self._tiff.byteorder)
                offset = stored.dataoffset + start * dtype.itemsize
                return self._tiff.filehandle.read_array(dtype, count, offset).reshape(shape)
            first, last = start // stored.keyframe.size, (start + count) // stored.keyframe.size
            pages = [self._read_page(stored[number]) for number in range(first, last)]
            return (np.stack(pages) if pages[1:] else pages[0]).reshape(shape)

    def _read_page(self, page: tifffile.TiffPage | tifffile.TiffFrame | None) -> NDArray:
        if page is None:
            raise InputError(self.path, "some of its planes are missing")
        if not page.parent.filehandle.closed:
            return page.asarray()
        # The other files of a set stay closed between reads: there may be thousands.
        page.parent.filehandle.open()
        with contextlib.closing(page.parent.filehandle):
            return page.asarray()

    def write(self, target: Path, results: Sequence[Result]) -> None:
        replaced = dict(zip(self._denoised, results, strict=True))
        contents = [
            replaced.get(number) or Result(stored.dtype, self._untouched(stored))
            for number, stored in enumerate(self._tiff.series)
        ]
        write_like(self._tiff, target, contents)

    def _untouched(self, stored: TiffPageSeries) -> Iterator[NDArray]:
        for lead in np.ndindex(stored.shape[: -_page_ndim(stored)]):
            yield self._read(stored, lead)

    def close(self) -> None:
        self._tiff.close()
