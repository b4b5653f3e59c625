"""The table of formats, and finding their files."""

import contextlib
import os
import pkgutil
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io.bayer import MosaicFile, packed
from csu_fast.io.image_file import ImageFile, reading
from csu_fast.io.ledger import is_extras
from csu_fast.io.series import Series, array_series

# Named, not imported: a format's libraries load when its first file does.
_READERS = {
    "tiff:TiffFile": ".tif .tiff .btf .tf2 .tf8 .stk",
    "tiff:VendorTiffFile": ".lsm .svs .ndpi .scn .qptiff",
    "png:PngFile": ".png",
    "jpeg:JpegFile": ".jpg .jpeg",
    "npy:NpyFile": ".npy",
    "mrc:MrcFile": ".mrc .mrcs .map .rec .st .ali",
    "ome_zarr:ZarrFolder": ".zarr",
    "czi:CziFile": ".czi",
    "nd2:Nd2File": ".nd2",
    "lif:LifFile": ".lif",
    "raw:DngFile": ".dng",
    "raw:MatFile": ".mat",
}
FORMATS = {
    suffix: f"csu_fast.io.{reader}"
    for reader, suffixes in _READERS.items()
    for suffix in suffixes.split()
}
# SIDD keeps its references and metadata beside its noisy images.
_NOT_NOISY = re.compile("GT_RAW|METADATA_RAW|ValidationGt", re.IGNORECASE)

Source = Path | NDArray


def _is_folder_of_images(path: Path) -> bool:
    return os.path.isdir(path) and path.suffix.lower() != ".zarr"  # noqa: PTH112 (never raises)


def format_of(path: Path) -> type[ImageFile]:
    if _is_folder_of_images(path):
        listable = os.access(path, os.R_OK | os.X_OK)
        raise InputError(
            path, "is a folder" + (", not an image" if listable else " that cannot be listed")
        )
    if path.suffix.lower() not in FORMATS:
        raise InputError(path, f"is not of a known format ({', '.join(FORMATS)})")
    return pkgutil.resolve_name(FORMATS[path.suffix.lower()])


def open_image(path: Path, axes: str | None = None, bayer: bool = False) -> ImageFile:
    """With `bayer`, or for a format that holds nothing else, mosaics come packed."""
    reader = format_of(path)
    with reading(path):
        if not path.is_dir() and path.stat().st_size == 0:
            raise InputError(path, "is empty")
        file = reader(path, axes.upper() if axes else None)
        return MosaicFile(file) if bayer or reader.holds_mosaics else file


@contextlib.contextmanager
def open_series(source: Source, axes: str | None, bayer: bool = False) -> Iterator[list[Series]]:
    if isinstance(source, Path):
        with open_image(source, axes, bayer) as file:
            yield file.series
    else:
        series = array_series(source, axes)
        yield [packed(series) if bayer else series]


@dataclass(frozen=True)
class Found:
    path: Path
    name: Path  # relative to the folder it was found in


def find_images(
    inputs: Iterable[Path], outside: Path | None = None, bayer: bool = False
) -> list[Found]:
    """Files as given, and the images under folders, each once and in a fixed order.

    Hidden files and folders are passed over, and so are the folder `outside` and an earlier
    job's extras. A folder's MATLAB files count only with `bayer`, since few others are images.
    """
    found: dict[Path, Found] = {}
    excluded = outside.resolve() if outside else None
    for given in inputs:
        for path in _walk(given, excluded, frozenset()) if _is_folder_of_images(given) else [given]:
            stray = path != given and path.suffix.lower() == ".mat"
            if stray and (not bayer or _NOT_NOISY.search(path.name)):
                continue
            name = Path(path.name) if path == given else path.relative_to(given)
            found.setdefault(path.parent.resolve() / path.name, Found(path, name))
    return list(found.values())


def _walk(folder: Path, excluded: Path | None, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real == excluded or real in above:  # a link back up the tree would never end
        return
    if not os.access(folder, os.R_OK | os.X_OK):
        yield folder  # to be refused by name, like a bad file
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or is_extras(path):
            continue
        if _is_folder_of_images(path):
            yield from _walk(path, excluded, above | {real})
        elif path.suffix.lower() in FORMATS:
            yield path


def pair_files(files: Sequence[Found], partners: Path, bayer: bool = False) -> dict[Found, Path]:
    """The partner of each file: the one of its relative name under `partners`, in any format."""
    if not partners.exists():
        raise InputError(partners, "does not exist")
    if not _is_folder_of_images(partners) and len(files) == 1:
        return {files[0]: partners}
    by_name: dict[Path, list[Path]] = {}
    for found in find_images([partners], bayer=bayer):
        by_name.setdefault(_without_format(found.name), []).append(found.path)
    pairs = {}
    for found in files:
        candidates = by_name.get(_without_format(found.name), [])
        if len(candidates) != 1:
            raise InputError(
                found.path, f"has {len(candidates) or 'no'} files of its name in {partners}"
            )
        pairs[found] = candidates[0]
    return pairs


def _without_format(name: Path) -> Path:
    while name.suffix.lower() in (*FORMATS, ".ome"):
        name = name.with_suffix("")
    return name
