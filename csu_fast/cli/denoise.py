"""`csu-fast denoise`."""

import dataclasses
import hashlib
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from csu_fast import __version__, team
from csu_fast.cli.job import Job, Request, check_writable, checking_the_call, find_inputs
from csu_fast.cli.making import make_results
from csu_fast.cli.plan import Task, check_destinations, plan_tasks
from csu_fast.cli.samples import samples_of
from csu_fast.errors import InputError
from csu_fast.inference.loading import load
from csu_fast.inference.model import Model, check_options
from csu_fast.inference.predictor import PredictionOptions
from csu_fast.io.ledger import EXTRAS, Ledger
from csu_fast.io.partials import clear_partials
from csu_fast.report import Report, write_report
from csu_fast.training.findings import describe
from csu_fast.training.job import TrainingJob
from csu_fast.training.logs import Logs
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
    precision: str | None = None,
    overwrite: bool = False,
    uncertainty: bool = False,
    spread: bool = False,
    fusion_weights: Path | None = None,
    tensorboard: Path | None = None,
    **training_options: Any,
) -> int:
    with checking_the_call():
        shared: dict[str, Any] = {} if model else {"white": white, "precision": precision}
        job, request = Job(device), Request(**shared, **training_options)
        options = PredictionOptions(
            ensemble, dtype=dtype, white=white, precision=precision or "float32"
        )
        maps = [("uncertainty", "none")] * uncertainty + [("spread", ensemble)] * spread
        wanted = [
            options,
            *(
                dataclasses.replace(options, ensemble=e, dtype="float32", output=name)
                for name, e in maps
            ),
        ]
        if model is not None and (idle := set(request.given) - {"seed", "bayer"}):
            names = ", ".join(sorted(idle)).replace("seconds", "time")
            raise ValueError(f"--model skips learning, so it takes no {names}")
        if fusion_weights and not model:
            raise ValueError("--fusion-weights go with a --model")
        if ensemble == "fusion" and not model and not request.settings.fusion:
            request.settings = dataclasses.replace(request.settings, fusion="blend")
        denoiser = load(model, job.device, fusion=fusion_weights) if model else None
        logs = Logs(output / EXTRAS / "training.csv", tensorboard if team.leads() else None)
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
        source = fingerprint = _digest(
            b"".join(p.read_bytes() for p in (model, fusion_weights) if p)
        )
    tasks = []
    for one in wanted:
        with checking_the_call():
            check_options(one, denoiser.config if denoiser else planned.config)
        settings = [__version__, source, dataclasses.asdict(one), axes and axes.upper(), bayer]
        recipe = {"settings": _digest(repr(settings).encode()), "model": fingerprint}
        tasks += plan_tasks(job, surveyed, ledger, one, recipe, overwrite)
    team.gather(None)  # nothing is written until every process has its plan
    if not tasks:
        return job.exit_status
    denoiser = denoiser or _learn(job, planned, extras, logs, overwrite)

    written = make_results(job, denoiser, ledger, tasks, surveyed.values())
    results = [task for task in written if task.options.output == "result"]
    count, failures = map(sum, zip(*team.gather((len(results), len(job.failures))), strict=True))
    made = "1 result" if count == 1 else f"{count} results"
    job.say(f"Wrote {made} to {output}" + (f"; {failures} failed." if failures else "."))
    if results and team.leads():
        _report(job, denoiser, results, extras / "report.html")
    return job.exit_status


def _report(job: Job, model: Model, results: list[Task], path: Path) -> None:
    if samples := samples_of(model, results):
        command = ["csu-fast", *sys.argv[1:]]
        report = Report(samples, describe(model.noise), model.curve, job.timings, command)
        job.say(f"{write_report(report, path)}. See {path}")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _learn(job: Job, planned: TrainingJob, folder: Path, logs: Logs, overwrite: bool) -> Model:
    """Trains, unless this very job left a model. Those of other jobs stay, but for `overwrite`."""
    checkpoint = folder / f"checkpoint-{planned.fingerprint}.safetensors"
    for path in sorted(folder.glob("model*.safetensors")):
        if earlier := job.finished_model(path, planned):
            checkpoint.unlink(missing_ok=True)  # left if the run was killed just after it saved
            return earlier
    numbered = (f"model-{number}.safetensors" for number in itertools.count(2))
    targets = (folder / name for name in itertools.chain(["model.safetensors"], numbered))
    target = next(path for path in targets if overwrite or not path.exists())
    training = Training(planned, checkpoint, on_error=job.fail, logs=logs)
    if checkpoint.exists():
        job.resume(training, overwrite)
    return job.train(training, target)
