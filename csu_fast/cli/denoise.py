"""`csu-fast denoise`."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from csu_fast.cli.job import Job, Request, check_writable, checking_the_call, find_inputs
from csu_fast.errors import InputError
from csu_fast.inference.model import Model, load
from csu_fast.inference.predictor import PredictionOptions
from csu_fast.io.formats import FORMATS, Found, format_of, open_image
from csu_fast.io.image_file import Result, replacing
from csu_fast.io.series import Block
from csu_fast.training.job import TrainingJob
from csu_fast.training.loop import Training
from csu_fast.training.survey import Surveyed

EXTRAS = "csu-fast"  # the folder, under the output, for all that is not a result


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
        _check_destinations(files, output)
        check_writable(output)

    surveyed = job.survey(files, axes, bayer)
    pending = [
        found
        for found in surveyed
        if overwrite or not any(path.exists() for path in _destinations(found, output))
    ]
    if kept := len(surveyed) - len(pending):
        job.say(f"Kept {kept} existing results; give --overwrite to replace them.")
    if not pending:
        return job.exit_status
    if denoiser is None:
        denoiser = _learn(job, request.job(surveyed, job.device), output / EXTRAS, overwrite)

    total = sum(one.pixels * one.plane_shape[0] for f in pending for one in surveyed[f].series)
    done = written = 0
    with job.progress("Denoising") as progress:

        def advance(values: int) -> None:
            nonlocal done
            done += values
            progress("", done / total)

        for found in pending:
            try:
                _denoise_file(job, denoiser, options, found, surveyed[found], output, advance)
                written += 1
            except InputError as error:
                job.fail(error)
            except (OSError, ValueError, MemoryError) as error:
                job.fail(InputError(found.path, f"its result cannot be written ({error})"))
    failed = f"; {len(job.failures)} failed" if job.failures else ""
    job.say(f"Wrote {written} results to {output}{failed}.")
    return job.exit_status


def _destinations(found: Found, output: Path) -> list[Path]:
    """Where the result goes if it keeps its dtype, and if it is float32."""
    return [output / name for name in format_of(found.path).result_names(found.name)]


def _check_destinations(files: Sequence[Found], output: Path) -> None:
    inputs = {found.path.resolve() for found in files}
    writers: dict[Path, Found] = {}
    for found in files:
        if found.path.suffix.lower() not in FORMATS:
            continue  # the survey names it
        for destination in _destinations(found, output):
            if destination.resolve() in inputs:
                raise InputError(destination, "is an input, and a result would replace it")
            if (other := writers.setdefault(destination, found)) != found:
                raise InputError(destination, f"both {other.path} and {found.path} would go here")


def _learn(job: Job, planned: TrainingJob, folder: Path, overwrite: bool) -> Model:
    """Trains, unless this very job left a model. The models of other jobs are kept."""
    training = Training(planned, on_error=job.fail)
    for number in itertools.count(1):
        target = folder / ("model.safetensors" if number == 1 else f"model-{number}.safetensors")
        if overwrite or not target.exists():
            break
        try:
            earlier = load(target, job.device)
        except InputError:
            continue
        if earlier.config.get("fingerprint") == planned.fingerprint:
            job.say(f"Using {target}, which was trained on these files with these settings.")
            return earlier
    training.checkpoint = folder / f"checkpoint-{planned.fingerprint}.safetensors"
    if training.checkpoint.exists():
        job.say(f"Continuing from {training.checkpoint}")
        training.resume()
    return job.train(training, target, "Run the same command to continue.")


def _denoise_file(
    job: Job,
    model: Model,
    options: PredictionOptions,
    found: Found,
    surveyed: Surveyed,
    output: Path,
    advance: Callable[[int], None],
) -> None:
    def counted(blocks: Iterator[Block]) -> Iterator[NDArray]:
        for _, pixels in blocks:
            advance(pixels.size)
            yield pixels

    with open_image(found.path, surveyed.axes, surveyed.bayer) as file:
        results, widened = [], False
        for series, summary in zip(file.series, surveyed.series, strict=True):
            dtype = options.result_dtype(series, summary.calibration)
            predictor = model.predictor(
                series.name, series.plane_shape[0], series.dtype, summary.calibration, options
            )
            blocks = predictor.blocks(series, dtype)
            results.append(Result(dtype, counted(blocks)))
            widened |= dtype != series.dtype
        target = _destinations(found, output)[widened]
        with replacing(target) as temporary:
            file.write(temporary, results)
    if widened and options.dtype == "auto":
        job.say(f"{target}: written as float32, since rounding would spoil it.")
