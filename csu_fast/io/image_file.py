"""What a format must provide."""

import contextlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io.series import Series


class Result(NamedTuple):
    """New pixels for one series, block by block in storage order."""

    dtype: np.dtype
    blocks: Iterable[NDArray]


class ImageFile(ABC):
    """An open image file. `axes`, if given, replaces the axes that the file states."""

    series: list[Series]  # the intensity images; `write` passes any others through
    companions: frozenset[Path] = frozenset()  # other files that hold some of its planes
    holds_mosaics = False

    def __init__(self, path: Path, axes: str | None) -> None:
        self.path = path

    @abstractmethod
    def write(self, target: Path, results: Sequence[Result]) -> None:
        """Writes a file like this one, with one result in place of each series."""

    @staticmethod
    def result_names(name: Path) -> tuple[Path, Path]:
        """A result's name if it keeps the input's dtype, and if it is float32."""
        return name, name

    def close(self) -> None:  # noqa: B027 (formats read in one go hold nothing)
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextlib.contextmanager
def reading(path: object) -> Iterator[None]:
    """Turns whatever a decoder raises on a bad file into an error that names the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(path, f"cannot be read ({error or type(error).__name__})") from error


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A temporary path that becomes `target` on success, so no partial file is ever seen."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
