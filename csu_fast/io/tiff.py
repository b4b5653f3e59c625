"""TIFF in its many flavours."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage, TiffPageSeries

from csu_fast.errors import InputError
from csu_fast.io import ome
from csu_fast.io.image_file import ImageFile, Result, with_suffix_added
from csu_fast.io.palette import is_display_lut
from csu_fast.io.series import Series
from csu_fast.io.streams import runs_of
from csu_fast.io.tiff_damage import refusing_damage
from csu_fast.io.tiff_description import Description, describe_results, is_preview
from csu_fast.io.tiff_pixels import TiffPixels, page_count
from csu_fast.io.tiff_writer import Contents, write_like

_MOST_PAGES_COMPARED = 1000
_INTENSITIES = (
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.MINISWHITE,
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.YCBCR,
    PHOTOMETRIC.SEPARATED,
)


def _why_not_intensities(stored: TiffPageSeries) -> str | None:
    page = stored.keyframe
    if stored.dtype.kind not in "uif":
        return f"{stored.dtype} values are not intensities"
    if page.photometric == PHOTOMETRIC.PALETTE:
        assert page.colormap is not None
        # Some programs write 8-bit colours into the 16-bit table.
        white = 255 if page.colormap.max() < 256 else 65535
        is_lut = "C" in stored.axes or is_display_lut(page.colormap.T, white)
        return None if is_lut else "its values index a palette"
    if page.photometric not in _INTENSITIES:
        return f"{PHOTOMETRIC(page.photometric).name} pixels are not intensities"
    return None


def _pyramids(stored: TiffPageSeries) -> list[list[TiffPageSeries]]:
    """tifffile guesses levels from sizes alone, but a half-size page may be another image."""
    if stored.kind == "generic" and not all(map(is_preview, stored.levels[1:])):
        return [[level] for level in stored.levels]
    return [stored.levels]


def _may_differ_unseen(tiff: tifffile.TiffFile) -> bool:
    """tifffile takes a plain file's pages to be alike if a few are. A long stack's may pass so."""
    kinds = [stored.kind for stored in tiff.series]
    return kinds == ["uniform"] and 2 < len(tiff.pages) <= _MOST_PAGES_COMPARED


def _alpha_samples(page: TiffPage) -> int:
    """From the first alpha on. RGB's fourth sample is alpha even where the tag is missing."""
    extra = page.extrasamples
    if not extra:
        return int(page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4)
    kinds = enumerate(extra)
    return next((len(extra) - at for at, kind in kinds if kind != EXTRASAMPLE.UNSPECIFIED), 0)


class TiffFile(ImageFile):
    _always_ome = False

    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        with contextlib.ExitStack() as opened:
            with refusing_damage(path):
                self._tiff = opened.enter_context(self._open())
                if _may_differ_unseen(self._tiff):
                    self._tiff.close()
                    self._tiff = opened.enter_context(tifffile.TiffFile(path, is_uniform=False))
                self._levels = [levels for one in self._tiff.series for levels in _pyramids(one)]
                self._stored = [levels[0] for levels in self._levels]
                self._pixels = [TiffPixels(path, one, self._cache) for one in self._stored]
                self._check_whole()
                self.left_out = self._unlisted_pages()
                # Metadata that cannot be carried over should show now, not after the training.
                self._descriptions([stored.dtype for stored in self._stored])
                self._denoised = self._intensity_images()
            files = {file.resolve() for one in self._pixels for file in one.files.values()}
            self.companions |= files - {path.resolve()}
            self.series = [self._series(number, axes) for number in self._denoised]
            opened.pop_all()

    def _open(self) -> tifffile.TiffFile:
        tiff = tifffile.TiffFile(self.path)
        if "BinaryOnly" not in (xml := tiff.ome_metadata or ""):
            return tiff
        tiff.close()
        if (companion := ome.companion_of(xml, self.path.parent)) is None:
            return tifffile.TiffFile(self.path)
        self.companions = frozenset([companion.resolve()])
        return tifffile.TiffFile(self.path, omexml=companion.read_text("utf-8"))

    def _check_whole(self) -> None:
        if not self._stored:
            raise InputError(self.path, "is damaged or cut short: it holds no image")
        # tifffile reads an ImageJ stack that does not add up as a plain file.
        if self._stored[0].kind in ("generic", "uniform") and self._tiff.imagej_metadata:
            stated, found = self._tiff.imagej_metadata.get("images", 1), len(self._tiff.pages)
            if found < stated:
                raise InputError(self.path, f"is cut short: it has {found} of its {stated} planes")

    def _unlisted_pages(self) -> tuple[str, ...]:
        if self._stored[0].kind not in ("imagej", "ome"):
            return ()
        levels = (level for levels in self._levels for level in levels)
        listed = sum(page_count(level) for level in levels if not level.keyframe.is_subifd)
        others = len(self._tiff.pages) - listed
        return (f"{others} pages that its metadata does not list",) if others > 0 else ()

    def _descriptions(self, dtypes: Sequence[np.dtype]) -> list[Description]:
        return describe_results(self._tiff, self._stored, dtypes, self._always_ome)

    def _intensity_images(self) -> list[int]:
        reasons = [_why_not_intensities(stored) for stored in self._stored]
        usable = [number for number, reason in enumerate(reasons) if reason is None]
        main = [number for number, stored in enumerate(self._stored) if not is_preview(stored)]
        if chosen := [number for number in usable if number in main or not main]:
            return chosen
        raise InputError(self.path, next(filter(None, reasons)))

    def _series(self, number: int, axes: str | None) -> Series:
        stored = self._stored[number]
        # Of a bare array, tifffile's tags take any 3 or 4 frames for colour. Other counts of
        # samples were asked for.
        is_bare = (
            stored.kind == "shaped"
            and "axes" not in (self._tiff.shaped_metadata or [])[number]
            and stored.keyframe.samplesperpixel in (1, 3, 4)
        )
        part = number if self._denoised[1:] else None
        series = self._series_of(
            self._pixels[number], axes or (None if is_bare else stored.axes), part
        )
        alpha = _alpha_samples(stored.keyframe) if "S" in series.axes else 0
        return series if is_bare else dataclasses.replace(series, alpha=alpha)

    def write(self, target: Path, results: Sequence[Result]) -> None:
        dtypes = [stored.dtype for stored in self._stored]
        runs = [self._untouched(number) for number in range(len(dtypes))]
        for number, series, result in zip(self._denoised, self.series, results, strict=True):
            dtypes[number], runs[number] = result.dtype, runs_of(series, result, target.parent)
        with refusing_damage(self.path):
            contents = list(map(Contents, self._levels, dtypes, runs, self._descriptions(dtypes)))
            write_like(target, contents, self._tiff.byteorder)

    def _untouched(self, number: int) -> Iterator[np.ndarray]:
        stored = self._stored[number]
        for lead in np.ndindex(stored.shape[: max(stored.axes.find("Y"), 0)]):
            yield self._pixels[number][lead].ravel()

    def close(self) -> None:
        super().close()
        self._tiff.close()


class VendorTiffFile(TiffFile):
    """Programs expect the vendor's own tags under such a suffix, so the result has another."""

    _always_ome = True

    @staticmethod
    def result_names(name: Path) -> tuple[Path, Path]:
        return (with_suffix_added(name, ".ome.tif"),) * 2
