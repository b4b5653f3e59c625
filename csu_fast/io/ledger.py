"""The record of which results in an output folder are done, and from what.

Each process appends to a journal of its own, so any number can share a folder. An entry names the
very file that it speaks of, so the order of entries does not matter.
"""

import contextlib
import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

EXTRAS = "csu-fast"  # the folder, under the output, for all that is not a result
_JOURNALS = "done"
_SAMPLES, _SAMPLE_BYTES = 8, 2**14


def is_extras(path: Path) -> bool:
    return path.name == EXTRAS and (path / _JOURNALS).is_dir()


def stamp(paths: Iterable[Path]) -> str:
    """Tells these files or folders from others, and from changed ones, wherever they lie."""
    digest = hashlib.sha256()
    for path in paths:
        for mark in _marks(path):
            digest.update(mark)
    return digest.hexdigest()[:32]


def _marks(path: Path) -> Iterator[bytes]:
    for member in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if member.is_file():
            status = member.stat()
            yield f"{status.st_size} {status.st_mtime_ns} ".encode()
    if path.is_file():  # an unpacked archive may give many files one size and time
        size = path.stat().st_size
        with path.open("rb") as file:
            for start in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                file.seek(start)
                yield file.read(_SAMPLE_BYTES)


class Ledger:
    def __init__(self, output: Path) -> None:
        self.output = output
        self._journals, self._name = output / EXTRAS / _JOURNALS, uuid.uuid4().hex
        self._origins: dict[tuple[str, str], dict[str, str]] = {}
        for journal in self._journals.glob("*.jsonl"):
            for line in journal.read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # a line that a kill or a full disk cut short
                    name, result, origin = json.loads(line)
                    self._origins[name, result] = origin

    def origin_of(self, target: Path) -> dict[str, str] | None:
        """What was recorded for the file now at `target`. None for any file but a result."""
        return self._origins.get(self._key(target, target))

    def record(self, target: Path, partial: Path, origin: dict[str, str]) -> None:
        """Comes before `partial` is renamed, so that no result is ever without its entry."""
        self._journals.mkdir(parents=True, exist_ok=True)
        own = self._journals / f"{self._name}-{os.getpid()}.jsonl"
        with own.open("a", encoding="ascii") as journal:
            journal.write(f"\n{json.dumps([*self._key(target, partial), origin])}")

    def _key(self, target: Path, contents: Path) -> tuple[str, str]:
        return target.relative_to(self.output).as_posix(), stamp([contents])
