"""Making results. This thread computes, while others open the next file and write the last."""

import errno
import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from csu_fast.cli.plan import Task
from csu_fast.cli.sharing import shared_blocks
from csu_fast.errors import InputError
from csu_fast.inference.model import Model
from csu_fast.io.image_file import ImageFile, Result
from csu_fast.io.ledger import Ledger, stamp
from csu_fast.io.overlap import write_behind
from csu_fast.io.partials import replacing


@dataclass(frozen=True)
class Pipeline:
    model: Model
    ledger: Ledger
    shares_blocks: bool = False  # whether it leads a team that works on each task together

    def run(
        self, tasks: Sequence[Task], advance: Callable[[int], None] = lambda _: None
    ) -> Generator[InputError | None, None, None]:
        """Why each task failed, or None. `advance` hears how many more values are denoised."""
        unfinished: deque[tuple[Task, Future[None]]] = deque()
        with ThreadPoolExecutor(1) as opener, ThreadPoolExecutor(1) as writer:
            for task, opening in zip(tasks, _opened_ahead(opener, tasks), strict=True):
                try:
                    file = opening.result()
                    try:
                        saving = self._denoise(writer, task, file, advance)
                    finally:
                        writer.submit(file.close)
                except Exception as error:
                    if self.shares_blocks:  # the team would fall out of step
                        raise
                    (saving := Future()).set_exception(error)
                unfinished.append((task, saving))
                if len(unfinished) > 1:
                    yield self._failure(*unfinished.popleft())
            yield from itertools.starmap(self._failure, unfinished)

    def _denoise(
        self, writer: Executor, task: Task, file: ImageFile, advance: Callable[[int], None]
    ) -> Future[None]:
        dtypes, blocks = [], []
        for series, predictor, dtype in task.predictors(self.model, file):
            dtypes.append(dtype)
            if self.shares_blocks:
                blocks.append(shared_blocks(predictor, series, dtype))
            else:
                blocks.append(pixels for _, pixels in predictor.blocks(series, dtype))

        def computed() -> Iterator[NDArray]:
            for pixels in itertools.chain(*blocks):
                advance(pixels.size)
                yield pixels

        save = functools.partial(self._save, task, file, dtypes)
        return write_behind(writer, save, computed(), lambda pixels: pixels.nbytes)

    def _save(
        self, task: Task, file: ImageFile, dtypes: list[np.dtype], blocks: Iterator[NDArray]
    ) -> None:
        results = [
            Result(dtype, itertools.islice(blocks, series.block_count))
            for series, dtype in zip(file.series, dtypes, strict=True)
        ]
        with replacing(task.target) as partial:
            file.write(partial, results)
            if stamp(task.sources) != task.origin["input"]:
                raise InputError(task.path, "changed while the job ran")
            if os.path.lexists(task.target) and not task.replaces:
                raise InputError(task.path, f"{task.target} appeared while the job ran")
            self.ledger.record(task.target, partial, task.origin)

    def _failure(self, task: Task, saving: Future[None]) -> InputError | None:
        """The other files go on, unless the disk is full or the team would fall out of step."""
        if (error := saving.exception()) is None:
            return None
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = "the disk is full. Make room, then run the same command to continue"
            raise InputError(task.target, cause) from error
        if self.shares_blocks:
            raise error
        if isinstance(error, InputError):
            return InputError(*map(str, error.args))  # plain text can pass between processes
        return InputError(task.path, f"its result cannot be made ({error})")


def _opened_ahead(opener: Executor, tasks: Sequence[Task]) -> Iterator[Future[ImageFile]]:
    """Each file starts to open before the one ahead of it is handed out."""
    openings = (opener.submit(task.open) for task in tasks)
    for opening, _ in itertools.pairwise(itertools.chain(openings, [None])):
        assert opening is not None
        yield opening
