"""`csu-fast denoise`."""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from csu_fast import __version__
from csu_fast.cli.job import Job, Request, check_writable, checking_the_call, find_inputs
from csu_fast.cli.pipeline import Pipeline
from csu_fast.cli.plan import check_destinations, plan_tasks
from csu_fast.errors import InputError
from csu_fast.inference.model import Model, load
from csu_fast.inference.predictor import PredictionOptions
from csu_fast.io.ledger import EXTRAS, Ledger
from csu_fast.io.partials import clear_partials
from csu_fast.training.job import TrainingJob
from csu_fast.training.loop import Training


def denoise_files(
    inputs: Sequence[Path],
    output: Path,
    device: str,
    model: Path | None = None,
    axes: str | None = None,
    dtype: str = "auto",
    ensemble: str = "none",
    white: float | None = None,
    overwrite: bool = False,
    **training_options: Any,
) -> int:
    with checking_the_call():
        job, request = Job(device), Request(white=None if model else white, **training_options)
        options = PredictionOptions(ensemble, dtype=dtype, white=white)
        if model is not None and (idle := set(request.given) - {"seed", "bayer"}):
            names = ", ".join(sorted(idle)).replace("seconds", "time")
            raise ValueError(f"--model skips learning, so it takes no {names}")
        denoiser = load(model, job.device) if model else None
        bayer = request.settings.bayer or bool(denoiser and denoiser.takes_mosaics)
        if any(given.resolve() == output.resolve() for given in inputs):
            raise InputError(output, "is an input; give the results a folder of their own")
        files = find_inputs(inputs, bayer, outside=output)
        check_destinations(files, output)
        check_writable(output)

    if not (surveyed := job.survey(files, axes, bayer)):
        return job.exit_status
    extras, ledger = output / EXTRAS, Ledger(output)
    for folder in {extras, *extras.rglob("*/"), *(output / found.name.parent for found in files)}:
        clear_partials(folder)
    if model is None:
        planned = request.job(surveyed, job.device)
        source, fingerprint = request.identity(), planned.fingerprint
    else:
        source = fingerprint = _digest(model.read_bytes())
    settings = [__version__, source, dataclasses.asdict(options), axes and axes.upper(), bayer]
    recipe = {"settings": _digest(repr(settings).encode()), "model": fingerprint}
    if not (tasks := plan_tasks(job, surveyed, ledger, options, recipe, overwrite)):
        return job.exit_status
    denoiser = denoiser or _learn(job, planned, extras, overwrite)

    total = sum(one.pixels * one.plane_shape[0] for task in tasks for one in task.surveyed.series)
    done = 0
    with job.progress("Denoising") as progress:

        def advance(values: int) -> None:
            nonlocal done
            done += values
            progress("", done / total)

        pipeline = Pipeline(job, denoiser, options, ledger, advance)
        pipeline.run(tasks)
    failed = f"; {len(job.failures)} failed" if job.failures else ""
    job.say(f"Wrote {pipeline.written} results to {output}{failed}.")
    return job.exit_status


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _learn(job: Job, planned: TrainingJob, folder: Path, overwrite: bool) -> Model:
    """Trains, unless this very job left a model. Those of other jobs stay, but for `overwrite`."""
    checkpoint = folder / f"checkpoint-{planned.fingerprint}.safetensors"
    for path in sorted(folder.glob("model*.safetensors")):
        if earlier := job.finished_model(path, planned):
            checkpoint.unlink(missing_ok=True)  # left if the run was killed just after it saved
            return earlier
    numbered = (f"model-{number}.safetensors" for number in itertools.count(2))
    targets = (folder / name for name in itertools.chain(["model.safetensors"], numbered))
    target = next(path for path in targets if overwrite or not path.exists())
    training = Training(planned, checkpoint, on_error=job.fail)
    if checkpoint.exists():
        job.resume(training, overwrite)
    return job.train(training, target)
