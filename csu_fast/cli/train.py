"""`csu-fast train`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from csu_fast import team
from csu_fast.cli.job import Job, Request, check_writable, checking_the_call, find_inputs
from csu_fast.errors import InputError
from csu_fast.io.partials import clear_partials
from csu_fast.training.logs import Logs
from csu_fast.training.loop import Training


def train_model(
    inputs: Sequence[Path],
    output: Path,
    device: str,
    axes: str | None,
    overwrite: bool,
    resume: bool,
    tensorboard: Path | None,
    **training_options: Any,
) -> int:
    checkpoint = output.with_name(f"{output.stem}.checkpoint.safetensors")
    with checking_the_call():
        job, request = Job(device), Request(**training_options)
        files = find_inputs(inputs, request.settings.bayer)
        check_writable(output.parent)
        if output.resolve() in {found.path.resolve() for found in files}:
            raise InputError(output, "is one of the inputs")
        logs = Logs(
            output.with_name(f"{output.stem}.log.csv"), tensorboard if team.leads() else None
        )
        if resume and not checkpoint.exists():
            raise InputError(checkpoint, "does not exist, so there is nothing to resume")
    if not (surveyed := job.survey(files, axes, request.settings.bayer)):
        return job.exit_status
    clear_partials(output.parent)
    planned = request.job(surveyed, job.device)
    if output.exists():
        if job.finished_model(output, planned):
            return job.exit_status
        if not overwrite:
            raise click.UsageError(f"{output}: exists; give --overwrite to replace it")
    training = Training(planned, checkpoint, on_error=job.fail, logs=logs)
    if checkpoint.exists():
        job.resume(training, overwrite and not resume)
    job.train(training, output)
    return job.exit_status
