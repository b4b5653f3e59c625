"""Dividing a job's tasks among the team, and among this process's workers."""

import contextlib
from collections.abc import Iterable

from csu_fast import team
from csu_fast.cli.job import Job
from csu_fast.cli.pipeline import Pipeline
from csu_fast.cli.plan import Task
from csu_fast.cli.sharing import send_blocks
from csu_fast.cli.workers import in_workers, worker_count
from csu_fast.errors import InputError
from csu_fast.inference.model import Model
from csu_fast.io.ledger import Ledger
from csu_fast.training.survey import Surveyed

# Past these the network takes nearly all the time, and it can use every core by itself.
_FEW_VALUES, _FEW_WEIGHTS = 2**20, 2**18


def make_results(
    job: Job, model: Model, ledger: Ledger, tasks: list[Task], inputs: Iterable[Surveyed]
) -> list[Task]:
    """Does this process's part of `tasks`, and returns those that it wrote."""
    shares_blocks = len({task.path for task in tasks}) < team.size()
    if shares_blocks and not team.leads():
        for task in tasks:
            send_blocks(model, task)
        return []
    tasks = tasks if shares_blocks else team.share(tasks)
    workers = 0 if shares_blocks else _workers_for(model, inputs)
    quick = [task for task in tasks if workers and _is_quick(task)]
    slow = [task for task in tasks if not (workers and _is_quick(task))]
    pipeline, written = Pipeline(model, ledger, shares_blocks), []
    total, done = sum(task.surveyed.values for task in tasks), 0

    def advance(values: int) -> None:
        nonlocal done
        done += values
        progress("", done / total)

    def hear(task: Task, failure: InputError | None) -> None:
        if failure is not None:
            job.fail(failure)
            return
        written.append(task)
        if task.widened and task.options.dtype == "auto":
            job.say_own(f"{task.target}: written as float32, since rounding would spoil it.")

    with (
        in_workers(pipeline.run, quick, workers) as from_workers,
        job.progress("Denoising") as progress,
    ):
        for task, failure in zip(quick, from_workers, strict=True):
            advance(task.surveyed.values)
            hear(task, failure)
        with contextlib.closing(pipeline.run(slow, advance)) as failures:
            for task, failure in zip(slow, failures, strict=True):
                hear(task, failure)
    return written


def _workers_for(model: Model, inputs: Iterable[Surveyed]) -> int:
    """By all the inputs, done or not, since the number of threads shows in a result's last bit."""
    weights = max(sum(p.numel() for p in one.parameters()) for one in model.networks.values())
    if model.device.type != "cpu" or weights > _FEW_WEIGHTS:
        return 0
    return worker_count(sum(one.values <= _FEW_VALUES for one in inputs) // team.size())


def _is_quick(task: Task) -> bool:
    return task.surveyed.values <= _FEW_VALUES and task.options.ensemble == "none"
