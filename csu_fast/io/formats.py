"""The table of formats, and finding their files."""

import contextlib
import pkgutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io.image_file import ImageFile, reading
from csu_fast.io.series import Series, array_series

# Named, not imported: a format's libraries load when its first file does.
FORMATS = {
    ".tif": "csu_fast.io.tiff:TiffFile",
    ".tiff": "csu_fast.io.tiff:TiffFile",
    ".btf": "csu_fast.io.tiff:TiffFile",
    ".png": "csu_fast.io.png:PngFile",
}

Source = Path | NDArray


def format_of(path: Path) -> type[ImageFile]:
    if path.suffix.lower() not in FORMATS:
        raise InputError(path, f"is not of a known format ({', '.join(FORMATS)})")
    return pkgutil.resolve_name(FORMATS[path.suffix.lower()])


def open_image(path: Path, axes: str | None = None) -> ImageFile:
    reader = format_of(path)
    with reading(path):
        if path.stat().st_size == 0:
            raise InputError(path, "is empty")
        return reader(path, axes.upper() if axes else None)


@contextlib.contextmanager
def open_series(source: Source, axes: str | None) -> Iterator[list[Series]]:
    if isinstance(source, Path):
        with open_image(source, axes) as file:
            yield file.series
    else:
        yield [array_series(source, axes)]


@dataclass(frozen=True)
class Found:
    path: Path
    name: Path  # relative to the folder it was found in


def find_images(inputs: Iterable[Path], outside: Path | None = None) -> list[Found]:
    """Files as given, and the images under folders, each once and in a fixed order.

    Hidden files and folders are passed over, and so is the folder `outside`.
    """
    found: dict[Path, Found] = {}
    excluded = outside.resolve() if outside else None
    for given in inputs:
        for path in _walk(given, excluded, frozenset()) if given.is_dir() else [given]:
            name = Path(path.name) if path == given else path.relative_to(given)
            found.setdefault(path.parent.resolve() / path.name, Found(path, name))
    return list(found.values())


def _walk(folder: Path, excluded: Path | None, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real == excluded or real in above:  # a link back up the tree would never end
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            yield from _walk(path, excluded, above | {real})
        elif path.suffix.lower() in FORMATS:
            yield path
