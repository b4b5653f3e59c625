"""Files that are still being written.

Each has a lock file, which tells the work of a live process from what a killed one left.
"""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

_LOCKS = ".csu-fast-" + "[0-9a-f]" * 32 + ".lock"


@contextlib.contextmanager
def partial_beside(target: Path) -> Iterator[Path]:
    """A hidden path for a file or folder. Whatever is still there at the end is removed."""
    lock = target.with_name(f".csu-fast-{uuid.uuid4().hex}.lock")
    with _holding(lock, wait=True):
        yield lock.with_suffix(".partial")


def clear_partials(folder: Path) -> None:
    """Removes what killed processes left in `folder`."""
    for lock in folder.glob(_LOCKS):
        with contextlib.suppress(filelock.Timeout, PermissionError), _holding(lock, wait=False):
            pass


@contextlib.contextmanager
def _holding(lock: Path, wait: bool) -> Iterator[None]:
    with filelock.FileLock(lock, blocking=wait):
        try:
            yield
        finally:
            for path in lock.with_suffix(".partial"), lock.with_suffix(".old"):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # Windows removes it on release instead
                lock.unlink()


def move_into_place(partial: Path, target: Path) -> None:
    """The bytes reach the disk first, so not even a power cut leaves half a result."""
    for path in partial.rglob("*") if partial.is_dir() else [partial]:
        if path.is_file():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
    if partial.is_dir() and target.is_dir():  # a folder cannot be renamed over another
        target.replace(partial.with_suffix(".old"))
    partial.replace(target)


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A temporary path that becomes `target` on success, so no partial file is ever seen."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with partial_beside(target) as temporary:
        yield temporary
        move_into_place(temporary, target)
