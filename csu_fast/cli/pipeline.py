"""Making results. This thread computes, while others open the next file and write the last."""

import contextlib
import errno
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from csu_fast import team
from csu_fast.cli.job import Job
from csu_fast.cli.plan import Task
from csu_fast.cli.sharing import shared_blocks
from csu_fast.errors import InputError
from csu_fast.inference.model import Model
from csu_fast.io.formats import open_image
from csu_fast.io.image_file import ImageFile, Result, replacing
from csu_fast.io.ledger import Ledger, stamp
from csu_fast.io.overlap import write_behind


@dataclass
class Pipeline:
    job: Job
    model: Model
    ledger: Ledger
    advance: Callable[[int], None]  # hears how many more values are denoised
    shares_blocks: bool = False  # whether the whole team works on each task
    written: list[Task] = field(default_factory=list)

    def run(self, tasks: Sequence[Task]) -> None:
        unfinished: list[tuple[Task, Future[None]]] = []
        with ThreadPoolExecutor(1) as opener, ThreadPoolExecutor(1) as writer:
            for task, opening in zip(tasks, _opened_ahead(opener, tasks), strict=True):
                with self._failing_alone(task):
                    file = opening.result()
                    try:
                        unfinished.append((task, self._denoise(writer, task, file)))
                    finally:
                        writer.submit(file.close)
                if unfinished[1:]:
                    self._finish(*unfinished.pop(0))
            for last in unfinished:
                self._finish(*last)

    def _denoise(self, writer: Executor, task: Task, file: ImageFile) -> Future[None]:
        results = []
        for series, summary in zip(file.series, task.surveyed.series, strict=True):
            dtype = task.options.result_dtype(series, summary.calibration)
            predictor = self.model.predictor(
                series.name, series.plane_shape[0], series.dtype, summary.calibration, task.options
            )
            if self.shares_blocks:
                results.append((dtype, shared_blocks(predictor, series, dtype)))
            else:
                results.append((dtype, (pixels for _, pixels in predictor.blocks(series, dtype))))

        def computed() -> Iterator[NDArray]:
            for _, blocks in results:
                for pixels in blocks:
                    self.advance(pixels.size)
                    yield pixels

        if self.shares_blocks and not team.leads():
            return writer.submit(len, list(computed()))  # type: ignore[arg-type]
        save = functools.partial(self._save, task, file, [dtype for dtype, _ in results])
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

    def _finish(self, task: Task, saving: Future[None]) -> None:
        with self._failing_alone(task):
            saving.result()
            if self.shares_blocks and not team.leads():
                return
            self.written.append(task)
            if task.widened and task.options.dtype == "auto":
                self.job.say_own(
                    f"{task.target}: written as float32, since rounding would spoil it."
                )

    @contextlib.contextmanager
    def _failing_alone(self, task: Task) -> Iterator[None]:
        """The other files go on, unless the disk is full or the team would fall out of step."""
        try:
            yield
        except InputError as error:
            if self.shares_blocks:
                raise
            self.job.fail(error)
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                cause = "the disk is full. Make room, then run the same command to continue"
                raise InputError(task.target, cause) from error
            if self.shares_blocks:
                raise
            self.job.fail(InputError(task.path, f"its result cannot be made ({error})"))


def _opened_ahead(opener: Executor, tasks: Sequence[Task]) -> Iterator[Future[ImageFile]]:
    """Each file starts to open before the one ahead of it is handed out."""
    openings = (opener.submit(open_image, t.path, t.surveyed.axes, t.surveyed.bayer) for t in tasks)
    for opening, _ in itertools.pairwise(itertools.chain(openings, [None])):
        assert opening is not None
        yield opening
