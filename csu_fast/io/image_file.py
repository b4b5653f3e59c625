"""What a format must provide."""

import contextlib
import dataclasses
import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io.lazy import ChunkCache
from csu_fast.io.series import Selection, Series, array_series


class Result(NamedTuple):
    """New pixels for one series, in the order of its blocks."""

    dtype: np.dtype
    blocks: Iterable[NDArray]


class ImageFile(ABC):
    """An open image file. `axes`, if given, replaces the axes that the file states."""

    series: list[Series]  # the intensity images; `write` passes any others through
    companions: frozenset[Path] = frozenset()  # other files that hold some of its planes
    left_out: tuple[str, ...] = ()  # names of the parts that a result cannot hold
    holds_mosaics = False

    def __init__(self, path: Path, axes: str | None) -> None:
        self.path = path
        self._cache = ChunkCache()

    def _series_of(self, array: Any, axes: str | None, part: object = None) -> Series:
        """For a lazy array in this file. `part` tells it from the file's others."""

        def read(index: Selection) -> NDArray:
            with reading(self.path):
                return array[index]

        name = str(self.path) if part is None else f"{self.path} [{part}]"
        return dataclasses.replace(array_series(array, axes, name), read=read, reads_ahead=True)

    @abstractmethod
    def write(self, target: Path, results: Sequence[Result]) -> None:
        """Writes a file like this one, with one result in place of each series.

        The results are consumed in turn. It may be called again, with other results.
        """

    @staticmethod
    def result_names(name: Path) -> tuple[Path, Path]:
        """A result's name if it keeps the input's dtype, and if it is float32."""
        return name, name

    def close(self) -> None:
        self._cache.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def with_suffix_added(name: Path, suffix: str) -> Path:
    """The old suffix stays, so that a.png and a.jpg never share a result."""
    return name.with_name(name.name + suffix)


def optional_library(name: str, extra: str, path: Path) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(path, f'needs {name}: pip install "csu_fast[{extra}]"') from error


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """Turns whatever a decoder raises on a bad file into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(path, f"cannot be read ({str(error) or type(error).__name__})") from error
