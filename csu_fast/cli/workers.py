"""A process for each core, for many small files.

Much of the work on a small file is Python, which threads cannot share out. The processes are
forked, so they start at once, with the model and the libraries in place.
"""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MOST_WORKERS = 8  # each takes memory
_LEAST_FILES_EACH = 8  # to repay the fork
_MOST_IN_A_BATCH = 16

_work: Callable[[slice], list[Any]]  # set in a worker only


def worker_count(files: int) -> int:
    """Zero if this process had better do them itself. Only on Linux is forking safe."""
    count = min(torch.get_num_threads(), _MOST_WORKERS)
    pays = count > 1 and files >= count * _LEAST_FILES_EACH
    return count if pays and sys.platform == "linux" else 0


@contextlib.contextmanager
def in_workers(
    function: Callable[[Sequence[Item]], Iterator[Outcome]], items: Sequence[Item], count: int
) -> Iterator[Iterator[Outcome]]:
    """What `function` yields for `items`, in order, from `count` processes that take batches.

    Enter it before starting any thread whose locks they could need.
    """
    if not items:
        yield iter(())
        return
    context = multiprocessing.get_context("fork")
    stopped = context.RawValue(ctypes.c_bool)  # no lock, which a killed worker could keep

    def work(batch: slice) -> list[Outcome]:
        outcomes = []
        for outcome in [] if stopped.value else function(items[batch]):
            outcomes.append(outcome)
            if stopped.value:
                break
        return outcomes

    def collected(batches: list[Future[list[Outcome]]]) -> Iterator[Outcome]:
        for batch in batches:
            yield from batch.result()
        pool.shutdown()  # their memory is free for what the caller does next

    pool = ProcessPoolExecutor(count, context, _become_worker, (work,))
    try:
        yield collected([pool.submit(_do, batch) for batch in _batches(len(items), count)])
    except BrokenProcessPool as error:
        message = "a worker process was killed. Run the same command to continue"
        raise ChildProcessError(message) from error
    finally:
        stopped.value = True
        pool.shutdown(cancel_futures=True)


def _batches(length: int, workers: int) -> Iterator[slice]:
    """They shrink towards the end, so that the workers finish together."""
    start = 0
    while start < length:
        size = min((length - start) // (2 * workers) + 1, _MOST_IN_A_BATCH)
        yield slice(start, start := start + size)


def _become_worker(work: Callable[[slice], list[Any]]) -> None:
    global _work
    _work = work
    torch.set_num_threads(1)  # more would hang: OpenMP's threads do not survive a fork
    gc.freeze()  # a collection would copy every page that holds one of the parent's objects
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops it between two files
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _do(batch: slice) -> list[Any]:
    return _work(batch)
