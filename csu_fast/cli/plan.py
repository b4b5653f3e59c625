"""Where each result goes, and which are still to be made."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from csu_fast.cli.job import Job
from csu_fast.errors import InputError
from csu_fast.inference.model import Model
from csu_fast.inference.predictor import PredictionOptions, Predictor
from csu_fast.io.formats import FORMATS, Found, format_of, open_image
from csu_fast.io.image_file import ImageFile, with_suffix_added
from csu_fast.io.ledger import EXTRAS, Ledger, stamp
from csu_fast.io.series import Series
from csu_fast.training.survey import Surveyed


@dataclass(frozen=True, slots=True)
class Task:
    """One result to make."""

    path: Path
    surveyed: Surveyed
    sources: list[Path]  # the file, and the others of its set
    target: Path
    options: PredictionOptions
    origin: dict[str, str]  # for the ledger: its "input", "settings" and "model"
    widened: bool  # to float32
    replaces: bool  # a file that was there when the job began

    def open(self) -> ImageFile:
        return open_image(self.path, self.surveyed.axes, self.surveyed.bayer)

    def predictors(
        self, model: Model, file: ImageFile
    ) -> Iterator[tuple[Series, Predictor, np.dtype]]:
        """Each series of the open file, with what denoises it and the type of its result."""
        for series, summary in zip(file.series, self.surveyed.series, strict=True):
            predictor = model.predictor(
                series.name, series.plane_shape[0], series.dtype, summary.calibration, self.options
            )
            yield series, predictor, self.options.result_dtype(series, summary.calibration)


def check_destinations(files: Sequence[Found], output: Path) -> None:
    images = {found.path.resolve() for found in files}
    for folder in images & set(output.resolve().parents):
        if folder.is_dir():
            raise InputError(output, f"lies inside the image {folder}")
    inputs = images | {parent for path in images for parent in path.parents}
    names: dict[Path, Found] = {}
    for found in files:
        if found.path.suffix.lower() not in FORMATS:
            continue  # the survey names it
        if (other := names.setdefault(found.name, found)) != found:
            raise InputError(
                output / found.name, f"both {other.path} and {found.path} would go here"
            )
        for name in format_of(found.path).result_names(found.name):
            if (output / name).resolve() in inputs:
                raise InputError(output / name, "is an input, and a result would replace it")


def plan_tasks(
    job: Job,
    surveyed: Mapping[Found, Surveyed],
    ledger: Ledger,
    options: PredictionOptions,
    recipe: dict[str, str],
    overwrite: bool,
) -> list[Task]:
    """Says how many results are done, and fails each file whose result's place is taken.

    Files that join a folder change what is learnt from it. The results of the earlier model count
    as done all the same, unless `overwrite` asks for them to be replaced.
    """
    compared = ["input", "settings", "model"] if overwrite else ["input", "settings"]
    tasks, done, own_names = [], 0, {found.name for found in surveyed}
    for found, one in surveyed.items():
        widened = any(options.result_dtype(s, s.calibration) != s.dtype for s in one.series)  # type: ignore[arg-type]
        folder = (
            ledger.output if options.output == "result" else ledger.output / EXTRAS / options.output
        )
        target = folder / _result_name(found, widened, own_names)
        sources = [found.path, *job.companions.get(found, [])]
        try:
            origin, earlier = recipe | {"input": stamp(sources)}, ledger.origin_of(target)
        except OSError as error:
            job.fail(InputError(found.path, error))
            continue
        if earlier and all(earlier[key] == origin[key] for key in compared):
            done += 1
        elif (is_taken := os.path.lexists(target)) and not overwrite:
            cause = _why_not_done(earlier, origin)
            job.fail(InputError(found.path, f"{target} {cause}; give --overwrite to replace it"))
        else:
            tasks.append(Task(found.path, one, sources, target, options, origin, widened, is_taken))
    if done:
        what = "results" if options.output == "result" else f"{options.output} maps"
        job.say(f"Kept {done} {what} that were already done.")
    return tasks


def _result_name(found: Found, widened: bool, own_names: set[Path]) -> Path:
    """A result that changes format gives way to an input that has the new name already."""
    name = format_of(found.path).result_names(found.name)[widened]
    added = name.name.removeprefix(found.name.name)
    for number in itertools.count(2):
        if not added or name not in own_names:
            break
        name = with_suffix_added(found.name, f"-{number}{added}")
    return name


def _why_not_done(earlier: dict[str, str] | None, origin: dict[str, str]) -> str:
    if earlier is None:
        return "is not one of csu-fast's results, or has changed since"
    if earlier["input"] != origin["input"]:
        return "was made from another input"
    return "was made with other settings"
