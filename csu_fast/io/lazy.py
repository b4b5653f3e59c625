"""Arrays in files, which read only the part that is asked for."""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray

from csu_fast.io.series import Index, Selection

CACHE_BYTES = 2**28


@dataclass(frozen=True)
class MappedArray:
    """Uncompressed values. Each read maps the file anew, so its pages do not stay resident."""

    file: Path | IO[bytes]
    offset: int
    shape: Index
    stored_dtype: np.dtype
    order: Literal["C", "F"] = "C"

    @property
    def dtype(self) -> np.dtype:
        return self.stored_dtype.newbyteorder("=")

    def __getitem__(self, index: Selection) -> NDArray:
        mapped = np.memmap(self.file, self.stored_dtype, "r", self.offset, self.shape, self.order)
        return np.array(mapped[index], self.dtype, order="C")


@dataclass(frozen=True)
class ChunkedArray:
    """A grid of chunks. Those at the far edges may be cut short or padded."""

    shape: Index
    dtype: np.dtype
    chunks: Index
    chunk_at: Callable[[Index], Any]  # from a place in the grid to an array, which may be lazy

    def __getitem__(self, index: Selection) -> NDArray:
        index = (*index, *[slice(None)] * (len(self.shape) - len(index)))
        spans = [
            range(size)[at] if isinstance(at, slice) else range(at, at + 1)
            for at, size in zip(index, self.shape, strict=True)
        ]
        pixels = np.empty([len(span) for span in spans], self.dtype)
        for overlaps in itertools.product(*map(_overlaps, spans, self.chunks)):
            place, in_chunk, in_result = zip(*overlaps, strict=True)
            pixels[in_result] = self.chunk_at(place)[in_chunk]
        return pixels[tuple(slice(None) if isinstance(at, slice) else 0 for at in index)]


def _overlaps(span: range, chunk: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each chunk that `span` meets, and the overlap's place in both."""
    for first in range(span.start - span.start % chunk, span.stop, chunk):
        start, stop = max(span.start, first), min(span.stop, first + chunk)
        in_chunk = slice(start - first, stop - first)
        yield first // chunk, in_chunk, slice(start - span.start, stop - span.start)


class ChunkCache:
    """The chunks of one file that were decoded last. It runs one decoder at a time."""

    def __init__(self, most_bytes: int | None = None) -> None:
        self._chunks: OrderedDict[Hashable, NDArray] = OrderedDict()
        self._bytes, self._most_bytes = 0, most_bytes or CACHE_BYTES
        self._closed = False
        self._lock = threading.Lock()

    def keeping(
        self, decode: Callable[[Index], NDArray], key: Hashable
    ) -> Callable[[Index], NDArray]:
        """`decode`, through the cache. `key` tells its chunks from those of other arrays."""

        def chunk_at(place: Index) -> NDArray:
            with self._lock:
                if self._closed:
                    raise ValueError("it is closed")
                if (key, place) not in self._chunks:
                    while self._bytes > self._most_bytes:
                        self._bytes -= self._chunks.popitem(last=False)[1].nbytes
                    self._chunks[key, place] = decode(place)
                    self._bytes += self._chunks[key, place].nbytes
                self._chunks.move_to_end((key, place))
                return self._chunks[key, place]

        return chunk_at

    def close(self) -> None:
        """Waits for a decoder that is running, so that the file can be closed under no one."""
        with self._lock:
            self._closed = True
            self._chunks.clear()
