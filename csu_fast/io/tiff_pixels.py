"""The pixels of a TIFF series as a lazy array, which decodes only the strips or tiles asked for."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, TiffFrame, TiffPage, TiffPageSeries

from csu_fast.errors import InputError
from csu_fast.io.lazy import ChunkCache, ChunkedArray, MappedArray
from csu_fast.io.series import BAND_VALUES, Index, check_size
from csu_fast.io.tiff_damage import refusing_damage

_LEAST_CHUNK_VALUES = 2**18  # thin strips are decoded several at a time


@dataclass(frozen=True, slots=True)
class _EncodedPage:
    """What decoding needs of a page. tifffile's own are too large to keep for a long stack."""

    path: Path
    segments: NDArray  # the offset and length of each strip or tile
    shaped: Index  # separate samples, depth, rows, columns, interleaved samples
    segment_shape: Index
    strips_per_chunk: int
    dtype: np.dtype
    nodata: float
    decode: Callable[..., Any]
    jpegtables: bytes | None
    jpegheader: bytes | None

    @property
    def chunks(self) -> Index:
        layers, depth, rows, columns, samples = self.segment_shape
        return layers, depth, rows * self.strips_per_chunk, columns, samples

    def chunk_at(self, place: Index) -> NDArray:
        layer, z, y, x, _ = place
        grid = _grid(self.shaped, self.segment_shape)
        count = self.strips_per_chunk
        parts = []
        with self.path.open("rb") as file, refusing_damage(self.path):
            for row in range(y * count, min((y + 1) * count, grid[2])):
                number = ((layer * grid[1] + z) * grid[2] + row) * grid[3] + x
                offset, length = map(int, self.segments[number])
                file.seek(offset)
                data = file.read(length) if offset and length else None
                pixels, _, shape = self.decode(
                    data, number, jpegtables=self.jpegtables, jpegheader=self.jpegheader
                )
                parts.append(np.full(shape, self.nodata, self.dtype) if pixels is None else pixels)
        return (np.concatenate(parts, axis=1) if parts[1:] else parts[0])[None]


def _grid(shape: Index, chunks: Index) -> Index:
    return tuple(math.ceil(size / chunk) for size, chunk in zip(shape, chunks, strict=True))


def page_count(stored: TiffPageSeries) -> int:
    return stored.size // stored.keyframe.size


def _segment_shape(key: TiffPage) -> Index:
    if key.is_tiled:
        return 1, key.tiledepth, key.tilelength, key.tilewidth, key.shaped[4]
    return 1, 1, key.rowsperstrip, key.imagewidth, key.shaped[4]


def _is_one_large_raw_strip(key: TiffPage) -> bool:
    """It cannot be mapped if its values are packed, but its rows still start on whole bytes."""
    is_raw = key.compression == COMPRESSION.NONE and isinstance(key.bitspersample, int)
    is_large = key.size > BAND_VALUES and not key.is_subsampled
    return is_raw and is_large and key.rowsperstrip == key.imagelength


def _cut_up(key: TiffPage, segments: NDArray) -> tuple[TiffPage, NDArray]:
    """A page of one uncompressed strip for each layer, as if they were many thin ones."""
    *_, height, width, samples = key.shaped
    thin = copy.copy(key)
    vars(thin).pop("decode", None)  # cached, with the old strips' shape
    thin.rowsperstrip = math.ceil(_LEAST_CHUNK_VALUES / (width * samples))
    row_bytes = math.ceil(width * samples * key.bitspersample / 8)
    edges = row_bytes * np.append(np.arange(0, height, thin.rowsperstrip), height)
    offsets = segments[:, :1] + edges[:-1]
    return thin, np.stack(np.broadcast_arrays(offsets, np.diff(edges)), axis=-1).reshape(-1, 2)


class TiffPixels:
    """Checks that every page is there. It then needs no open file, so threads can share it."""

    def __init__(self, name: Path, stored: TiffPageSeries, cache: ChunkCache) -> None:
        self.shape, self.dtype = stored.shape, stored.dtype
        self._transform = stored.transform  # from the pages' values to the series'
        self._name, self._cache = name, cache
        self.files: dict[str, Path] = {}  # those that hold its pages
        shaped = stored.keyframe.shaped
        check_size(name, shaped, "a plane")
        if stored.dataoffset is not None and not stored.is_multifile:
            self._whole: Any = self._mapped(stored.keyframe, stored.dataoffset, stored.shape)
            return
        self._pages = [None if page is None else self._located(page) for page in stored]
        count = page_count(stored)
        if missing := count - sum(page is not None for page in self._pages[:count]):
            raise InputError(
                name, f"{missing} of its {count} planes are missing; is it part of a set?"
            )
        # A page's axes are the last of the series', but either may have further axes of size 1.
        self._page_axes = [axis for axis, size in enumerate(shaped) if size > 1]
        long_axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        self._own_axes = long_axes[len(long_axes) - len(self._page_axes) :]
        if [self.shape[a] for a in self._own_axes] != [shaped[a] for a in self._page_axes]:
            raise InputError(
                name, f"pages of shape {stored.keyframe.shape} do not make {self.shape}"
            )
        self._grid = tuple(1 if a in self._own_axes else n for a, n in enumerate(self.shape))
        chunks = tuple(n if a in self._own_axes else 1 for a, n in enumerate(self.shape))
        self._whole = ChunkedArray(self.shape, self.dtype, chunks, self._page_at)

    def __getitem__(self, index: Any) -> NDArray:
        pixels = self._whole[index]
        return pixels if self._transform is None else self._transform(pixels)

    def _file_of(self, page: TiffPage | TiffFrame, end: int) -> Path:
        handle = page.parent.filehandle
        if end > handle.size:
            raise InputError(self._name, "is cut short: its pixels run past the end of the file")
        if handle.path not in self.files:
            self.files[handle.path] = Path(handle.path)
        return self.files[handle.path]

    def _mapped(self, page: TiffPage | TiffFrame, offset: int, shape: Index) -> MappedArray:
        assert page.dtype is not None
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        end = offset + math.prod(shape) * dtype.itemsize
        return MappedArray(self._file_of(page, end), offset, shape, dtype)

    def _located(self, page: TiffPage | TiffFrame) -> MappedArray | _EncodedPage:
        key = page.keyframe
        assert key is not None
        if key.is_final:
            return self._mapped(page, page.dataoffsets[0], key.shaped)
        count = math.prod(_grid(key.shaped, _segment_shape(key)))
        if min(len(page.dataoffsets), len(page.databytecounts)) < count:
            raise InputError(self._name, f"has too few strips or tiles for shape {key.shape}")
        segments = np.array([page.dataoffsets[:count], page.databytecounts[:count]], np.int64).T
        if _is_one_large_raw_strip(key) and segments.all():
            key, segments = _cut_up(key, segments)
        check_size(self._name, segment_shape := _segment_shape(key))
        return _EncodedPage(
            self._file_of(page, segments.sum(axis=1).max()),
            segments,
            key.shaped,
            segment_shape,
            1 if key.is_tiled else math.ceil(_LEAST_CHUNK_VALUES / math.prod(segment_shape)),
            self.dtype,
            key.nodata,
            key.decode,
            page.jpegtables,
            key.jpegheader,
        )

    def _page_at(self, place: Index) -> "_Reshaped":
        number = int(np.ravel_multi_index(place, self._grid))
        page: Any = self._pages[number]
        if isinstance(page, _EncodedPage):
            chunk_at = self._cache.keeping(page.chunk_at, (id(self), number))
            page = ChunkedArray(page.shaped, self.dtype, page.chunks, chunk_at)
        return _Reshaped(page, dict(zip(self._page_axes, self._own_axes, strict=True)))


@dataclass(frozen=True)
class _Reshaped:
    """A page, sliced along the axes of its series."""

    page: MappedArray | ChunkedArray
    series_axis: dict[int, int]  # of each long axis of the page

    def __getitem__(self, index: tuple[slice, ...]) -> NDArray:
        axes = self.series_axis
        own = tuple(index[axes[a]] if a in axes else 0 for a in range(len(self.page.shape)))
        return self.page[own].reshape([span.stop - span.start for span in index])
