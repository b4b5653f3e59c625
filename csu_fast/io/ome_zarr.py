"""OME-Zarr 0.1 to 0.5: an image, a collection or a plate. Also a bare Zarr array."""

import dataclasses
import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import zarr
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io import ome
from csu_fast.io.image_file import ImageFile, Result
from csu_fast.io.lazy import CACHE_BYTES, ChunkedArray
from csu_fast.io.pyramid import reduced_runs
from csu_fast.io.series import Index, check_size
from csu_fast.io.streams import runs_of, strips

_CHUNK_SIDE = 512
_OME_XML = "OME/METADATA.ome.xml"  # of a collection from bioformats2raw
_AXIS_OF_TYPE = {"channel": "C", "time": "T"}


class _Image(NamedTuple):
    axes: str | None
    levels: list[Any]  # Zarr arrays, the full resolution first


def _letter(axis: str | dict[str, str]) -> str:
    name, kind = (axis, "") if isinstance(axis, str) else (axis["name"], axis.get("type", ""))
    return _AXIS_OF_TYPE.get(kind, name.upper() if name.upper() in set("TZCYX") else "Q")


def _images(node: Any) -> Iterator[_Image]:
    """Labels lie inside an image's group, so they are never reached."""
    if isinstance(node, zarr.Array):
        names = getattr(node.metadata, "dimension_names", None) or ()
        axes = "".join(_letter(name or "") for name in names)
        yield _Image(axes if axes.endswith("YX") else None, [node])
    elif multiscales := node.attrs.get("ome", node.attrs).get("multiscales"):
        first = multiscales[0]
        paths = [dataset["path"] for scales in multiscales for dataset in scales["datasets"]]
        if any(scales["datasets"][0]["path"] != paths[0] for scales in multiscales):
            raise ValueError("one group holds several images")
        axes = "".join(map(_letter, first.get("axes", "tczyx")))
        yield _Image(axes, [node[path] for path in dict.fromkeys(paths)])
    else:
        for name, group in sorted(node.groups(), key=lambda named: (len(named[0]), named[0])):
            if name != "labels":
                yield from _images(group)


def _as_laid_out(array: Any, root: Path) -> Any:
    """Early writers nested the chunks without saying so, and Zarr would read them all as empty."""
    if array.metadata.zarr_format == 3 or array.metadata.dimension_separator == "/":
        return array
    if not any(member.is_dir() for member in (root / array.path).glob("[0-9]*")):
        return array
    nested = dataclasses.replace(array.metadata, dimension_separator="/")
    return zarr.Array(zarr.AsyncArray(nested, array.store_path))


class ZarrFolder(ImageFile):
    """The result is a copy of the folder, with new arrays in place of the images."""

    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        self._images = [
            _Image(stated, [_as_laid_out(level, path) for level in levels])
            for stated, levels in _images(zarr.open(path, mode="r", use_consolidated=False))
        ]
        if not self._images:
            raise InputError(path, "holds no OME-Zarr image")
        self.series = [
            self._series_of(
                self._lazy(full), axes or stated, full.path if self._images[1:] else None
            )
            for stated, (full, *_) in self._images
        ]

    def _lazy(self, array: Any) -> ChunkedArray:
        codecs = {
            key: value for key, value in array.metadata.to_dict().items() if key != "attributes"
        }
        if "pickle" in str(codecs).lower():
            raise InputError(self.path, "is stored with pickle, which could run code")
        check_size(self.path, array.chunks)
        chunks = _cached_chunks(array)

        def decode(place: Index) -> NDArray:
            return array[
                tuple(slice(i * n, (i + 1) * n) for i, n in zip(place, chunks, strict=True))
            ]

        dtype = array.dtype.newbyteorder("=")
        return ChunkedArray(array.shape, dtype, chunks, self._cache.keeping(decode, array.path))

    def write(self, target: Path, results: Sequence[Result]) -> None:
        replaced = {Path(level.path) for image in self._images for level in image.levels}
        _copy(self.path, target, {self.path / level for level in replaced})
        for image, series, result in zip(self._images, self.series, results, strict=True):
            rows_axis = min(map(series.axes.index, "YX"))
            full, *lower = (
                _create_like(level, target, result.dtype, rows_axis) for level in image.levels
            )
            _fill(full, runs_of(series, result, target.parent), rows_axis)
            for level in lower:
                _fill(level, reduced_runs(full, level.shape, rows_axis), rows_axis)
        if (xml := target / _OME_XML).exists():
            dtypes = [result.dtype for result in results]
            xml.write_text(ome.retyped(xml.read_text("utf-8"), dtypes), "utf-8")
        # Any group above a new array may hold a stale copy of its metadata. The deepest go first.
        groups = {group for level in replaced for group in level.parents}
        for group in sorted(groups, reverse=True):
            if _is_consolidated(target / group):
                zarr.consolidate_metadata(target / group)


def _is_consolidated(folder: Path) -> bool:
    if (folder / "zarr.json").exists():
        return zarr.open_group(folder, mode="r").metadata.consolidated_metadata is not None
    return (folder / ".zmetadata").exists()


def _cached_chunks(array: Any) -> Index:
    """Whole chunks across, but no deeper than lets the cache hold a layer of them."""
    depths = list(map(min, array.chunks[:-2], array.shape))
    rows, columns = (n * math.ceil(_CHUNK_SIDE / n) for n in array.chunks[-2:])  # each read is dear
    plane_bytes = math.prod(array.shape[-2:]) * array.dtype.itemsize
    while math.prod(depths) > 1 and math.prod(depths) * plane_bytes > CACHE_BYTES // 2:
        deepest = depths.index(max(depths))
        depths[deepest] = math.ceil(depths[deepest] / 2)
    return *depths, rows, columns


def _copy(source: Path, target: Path, leaving_out: set[Path]) -> None:
    """Not `copytree`, which would hide a full disk and carry over read-only modes."""
    if source in leaving_out:
        return
    if source.is_dir():
        target.mkdir()
        for member in source.iterdir():
            _copy(member, target / member.name, leaving_out)
    else:
        shutil.copyfile(source, target)


def _create_like(level: Any, target: Path, dtype: np.dtype, rows_axis: int) -> Any:
    """With chunks one plane deep, and Zarr's default compression, which is lossless."""
    sides = [min(side, _CHUNK_SIDE) for side in level.shape[rows_axis:]]
    stated = level.metadata.to_dict()
    separator = {"name": "v2", "separator": stated.get("dimension_separator")}
    return zarr.create_array(
        target / level.path,
        shape=level.shape,
        dtype=dtype,
        chunks=(*[1] * rows_axis, *sides),
        zarr_format=stated["zarr_format"],
        chunk_key_encoding=stated.get("chunk_key_encoding", separator),
        dimension_names=stated.get("dimension_names"),
        attributes=level.attrs.asdict(),
    )


def _fill(array: Any, runs: Iterable[NDArray], rows_axis: int) -> None:
    for (*lead, top), strip in strips(runs, array.shape, rows_axis, _CHUNK_SIDE):
        array[*lead, top : top + len(strip)] = strip
