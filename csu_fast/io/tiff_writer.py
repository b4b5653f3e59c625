"""Writing a TIFF whose pages are laid out like another's, a strip at a time."""

import contextlib
import math
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TiffPage, TiffPageSeries

from csu_fast.io.lazy import MappedArray
from csu_fast.io.pyramid import reduced_runs
from csu_fast.io.streams import strips
from csu_fast.io.tiff_description import Description
from csu_fast.io.tiff_pixels import page_count

CLASSIC_TIFF_BYTES = 2**32 - 2**28  # leaves room for the tags
_STRIP_VALUES = 2**17
_JPEG = (COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
_KEPT_TAGS = """DocumentName Make Model Orientation PageName XPosition YPosition DateTime Artist
    HostComputer InkSet XMP Copyright ModelPixelScaleTag ModelTiepointTag ModelTransformationTag
    GeoKeyDirectoryTag GeoDoubleParamsTag GeoAsciiParamsTag GDAL_NODATA""".split()  # noqa: SIM905
_IMAGEJ_TAGS = ["IJMetadataByteCounts", "IJMetadata"]  # LUTs, ranges, labels and overlays
_YCBCR_TAGS = ["YCbCrCoefficients", "ReferenceBlackWhite"]


class Contents(NamedTuple):
    """One series to write."""

    levels: list[TiffPageSeries]  # the input's, the full resolution first
    dtype: np.dtype
    runs: Iterable[NDArray]  # of the full resolution
    description: Description


def needs_bigtiff(series: Iterable[tuple[int, int]]) -> bool:
    """From the number of pages in each, and the bytes in a page."""
    return sum(pages * (size + 256) for pages, size in series) > CLASSIC_TIFF_BYTES


def _padded_size(page: TiffPage) -> int:
    return math.prod(page.chunked) * math.prod(page.chunks) if page.is_tiled else page.size


def write_like(target: Path, contents: Sequence[Contents], byteorder: Any) -> None:
    first = contents[0]
    is_large = needs_bigtiff(
        (page_count(level), _padded_size(level.keyframe) * one.dtype.itemsize)
        for one in contents
        for level in one.levels
    )
    # ImageJ reads no BigTIFF. It finds a large stack's planes behind its one directory.
    page_bytes = first.levels[0].keyframe.size * first.dtype.itemsize
    truncate = is_large and first.description.is_imagej and page_bytes < CLASSIC_TIFF_BYTES
    with tifffile.TiffWriter(
        target, ome=False, bigtiff=is_large and not truncate, byteorder=byteorder
    ) as writer:
        for one in contents:
            _write_series(writer, one, target.parent, truncate)


def _write_series(
    writer: tifffile.TiffWriter, one: Contents, scratch: Path, truncate: bool
) -> None:
    (full, *lower), runs = one.levels, one.runs
    text, metadata, is_imagej = one.description
    with tempfile.TemporaryFile(dir=scratch) if lower else contextlib.nullcontext() as spool:
        _write_level(
            writer,
            full,
            one.dtype,
            runs if spool is None else _copied_to(spool, runs),
            is_imagej,
            description=text,
            metadata=metadata,
            subifds=len(lower) or None,
            subfiletype=full.keyframe.subfiletype or None,
            truncate=truncate,
        )
        for level in lower:
            assert spool is not None
            written = MappedArray(spool, 0, full.shape, one.dtype)
            runs = reduced_runs(written, level.shape, full.axes.index("Y"))
            stated = None if metadata is None else {"axes": level.axes}
            _write_level(writer, level, one.dtype, runs, False, subfiletype=1, metadata=stated)


def _copied_to(spool: IO[bytes], runs: Iterable[NDArray]) -> Iterator[NDArray]:
    for run in runs:
        spool.write(run.data)
        spool.flush()
        yield run


def _write_level(
    writer: tifffile.TiffWriter,
    stored: TiffPageSeries,
    dtype: np.dtype,
    runs: Iterable[NDArray],
    is_imagej: bool,
    **options: Any,
) -> None:
    page = stored.keyframe
    with _file_open(page):
        options |= _page_options(stored, dtype, is_imagej)
    in_file = dtype.newbyteorder(writer.tiff.byteorder)
    _, depth, height, width, samples = page.shaped
    shape = stored.size // (height * width * samples), height, width, samples
    # ImageJ reads a stack as one uncompressed run of bytes.
    if page.compression != COMPRESSION.NONE and not is_imagej:  # lossless, whatever the input was
        options |= {"compression": "zlib", "compressionargs": {"level": 1}}
    segments: Iterator[Any]
    if dtype.kind == "b":  # tifffile packs the bits of whole pages
        pages = strips(runs, (page_count(stored), *page.shaped), 0, 1)
        segments = (pixels for _, pixels in pages)
    elif page.is_tiled and depth == 1 and not is_imagej:
        rows, columns = (16 * math.ceil(n / 16) for n in (page.tilelength, page.tilewidth))
        options["tile"] = rows, columns
        segments = (
            _padded(strip[:, left : left + columns], rows, columns)
            for _, strip in strips(runs, shape, 1, rows)
            for left in range(0, width, columns)
        )
    elif "compression" in options:
        options["rowsperstrip"] = rows = math.ceil(_STRIP_VALUES / (width * samples))
        cut = strips(runs, shape, 1, rows)
        segments = (zlib.compress(strip.astype(in_file).tobytes(), 1) for _, strip in cut)
    else:
        segments = (run.astype(in_file, copy=False).tobytes() for run in runs)
    writer.write(
        segments, shape=stored.shape, dtype=dtype, volumetric=depth > 1, maxworkers=1, **options
    )


def _file_open(page: TiffPage) -> contextlib.AbstractContextManager[Any]:
    """The other files of a set stay closed between uses: there may be thousands."""
    handle = page.parent.filehandle
    if not handle.closed:
        return contextlib.nullcontext()
    handle.open()
    return contextlib.closing(handle)


def _padded(tile: NDArray, rows: int, columns: int) -> NDArray:
    whole = np.zeros((rows, columns, tile.shape[2]), tile.dtype)
    whole[: tile.shape[0], : tile.shape[1]] = tile
    return whole


def _photometric(page: TiffPage, dtype: np.dtype) -> PHOTOMETRIC | int:
    if page.photometric == PHOTOMETRIC.PALETTE and (dtype.kind != "u" or page.samplesperpixel > 1):
        return PHOTOMETRIC.MINISBLACK
    is_converted = page.compression in _JPEG and page.planarconfig == PLANARCONFIG.CONTIG
    if page.photometric == PHOTOMETRIC.YCBCR and is_converted:
        return PHOTOMETRIC.RGB
    return page.photometric


def _page_options(stored: TiffPageSeries, dtype: np.dtype, is_imagej: bool) -> dict[str, Any]:
    page = stored.keyframe
    photometric = _photometric(page, dtype)
    kept = _KEPT_TAGS + _IMAGEJ_TAGS * is_imagej + _YCBCR_TAGS * (photometric == PHOTOMETRIC.YCBCR)
    options: dict[str, Any] = {"photometric": photometric, "iccprofile": page.iccprofile}
    if photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        entries = 2 ** (8 * dtype.itemsize)
        options["colormap"] = np.pad(page.colormap, [(0, 0), (0, entries - page.colormap.shape[1])])
    else:
        kept += ["ColorMap"]  # ImageJ shows any grey type through it
    options["extratags"] = [tag.astuple() for tag in page.tags if tag.name in kept]
    if stored.kind == "lsm" and page.samplesperpixel > 1 and "S" not in stored.axes:
        options["photometric"] = PHOTOMETRIC.MINISBLACK  # its channels become pages of their own
    elif page.samplesperpixel > 1:
        extra = [min(int(kind), EXTRASAMPLE.UNASSALPHA) for kind in page.extrasamples]
        options |= {"planarconfig": page.planarconfig, "extrasamples": extra or None}
    elif stored.shape[-2:] == page.shape[-2:]:  # or a width of 1 would be taken for a sample
        options |= {"planarconfig": PLANARCONFIG.CONTIG, "extrasamples": ()}
    resolution = [page.tags.valueof(tag) for tag in ("XResolution", "YResolution")]
    if all(ratio is not None and ratio[1] for ratio in resolution):
        options |= {"resolution": resolution, "resolutionunit": page.resolutionunit}
    return options
