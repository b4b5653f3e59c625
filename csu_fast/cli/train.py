"""`csu-fast train`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from csu_fast.cli.job import Job, Request, check_writable, checking_the_call, find_inputs
from csu_fast.errors import InputError
from csu_fast.training.loop import Training


def train_model(
    inputs: Sequence[Path],
    output: Path,
    device: str,
    axes: str | None,
    overwrite: bool,
    resume: bool,
    **training_options: Any,
) -> int:
    checkpoint = output.with_name(f"{output.stem}.checkpoint.safetensors")
    with checking_the_call():
        job, request = Job(device), Request(**training_options)
        files = find_inputs(inputs, request.settings.bayer)
        check_writable(output.parent)
        if output.resolve() in {found.path.resolve() for found in files}:
            raise InputError(output, "is one of the inputs")
        if output.exists() and not overwrite:
            raise InputError(output, "exists; give --overwrite to replace it")
        if checkpoint.exists() and not (resume or overwrite):
            raise InputError(checkpoint, "exists; give --resume, or --overwrite to start again")
        if resume and not checkpoint.exists():
            raise InputError(checkpoint, "does not exist, so there is nothing to resume")
    if surveyed := job.survey(files, axes, request.settings.bayer):
        training = Training(request.job(surveyed, job.device), checkpoint, on_error=job.fail)
        if resume:
            with checking_the_call():
                training.resume()
        job.train(training, output, "Add --resume to continue.")
    return job.exit_status
