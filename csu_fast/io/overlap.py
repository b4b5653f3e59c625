"""Threads that read ahead of the computation and write behind it."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, Future
from typing import Generic, TypeVar

T = TypeVar("T")

_PIPE_BYTES = 2**25


class _Pipe(Generic[T]):
    """Carries items from one thread to another, and holds a bounded number of bytes."""

    def __init__(self, size_of: Callable[[T], int]) -> None:
        self._size_of = size_of
        self._items: deque[T] = deque()
        self._bytes = 0
        self._closed = False
        self._error: BaseException | None = None
        self._changed = threading.Condition()

    def fill(self, items: Iterable[T]) -> None:
        """Returns early if the other side closes the pipe."""
        for item in items:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._bytes < _PIPE_BYTES)
                if self._closed:
                    return
                self._items.append(item)
                self._bytes += self._size_of(item)
                self._changed.notify()

    def close(self, error: BaseException | None = None) -> None:
        """The other side gets `error` after the items that are already in the pipe."""
        with self._changed:
            self._closed, self._error = True, self._error or error
            self._changed.notify()

    def __iter__(self) -> Iterator[T]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._items)
                if not self._items:
                    break
                item = self._items.popleft()
                self._bytes -= self._size_of(item)
                self._changed.notify()
            yield item
        if self._error is not None:
            raise self._error


def read_ahead(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[T]:
    """The same items, made by another thread."""
    pipe = _Pipe(size_of)

    def produce() -> None:
        try:
            pipe.fill(items)
        except Exception as error:
            pipe.close(error)
        finally:
            pipe.close()

    threading.Thread(target=produce, name="csu-fast reader", daemon=True).start()
    with contextlib.closing(pipe):
        yield from pipe


def write_behind(
    executor: Executor,
    consume: Callable[[Iterator[T]], None],
    items: Iterable[T],
    size_of: Callable[[T], int],
) -> Future[None]:
    """Makes the items in this thread while `executor` consumes them.

    Returns once the last is made. An error in making them cancels the consumer.
    """
    pipe = _Pipe(size_of)
    try:
        consumed = executor.submit(consume, iter(pipe))
        consumed.add_done_callback(lambda _: pipe.close())
        pipe.fill(items)
    except BaseException:
        pipe.close(CancelledError())
        raise
    finally:
        pipe.close()
    return consumed
