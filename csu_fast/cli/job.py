"""What the commands share: messages, progress, surveying files and running the training."""

import contextlib
import dataclasses
import os
import time
import tomllib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import rich.console
import rich.progress
import torch

from csu_fast import team
from csu_fast.cli.first_look import look_at_all
from csu_fast.errors import InputError
from csu_fast.inference.devices import describe_device, resolve_device
from csu_fast.inference.loading import load
from csu_fast.inference.model import Model
from csu_fast.io.formats import FORMATS, Found, find_images, pair_files
from csu_fast.io.ledger import stamp
from csu_fast.training.config import configure
from csu_fast.training.findings import describe
from csu_fast.training.job import TrainingJob
from csu_fast.training.loop import Training
from csu_fast.training.survey import Surveyed


@contextlib.contextmanager
def checking_the_call() -> Iterator[None]:
    """A ValueError in the block is the caller's slip, and exits with status 2."""
    try:
        yield
    except ValueError as error:
        raise click.UsageError(str(error)) from error


def check_writable(folder: Path) -> None:
    """Better known before the training than after it."""
    nearest = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(folder, "is not a folder that can be written to")


def find_inputs(inputs: Sequence[Path], bayer: bool, outside: Path | None = None) -> list[Found]:
    if found := find_images(inputs, outside, bayer):
        return found
    raise InputError(", ".join(map(str, inputs)), f"no images found ({', '.join(FORMATS)})")


class Request:
    """The command line's training options."""

    def __init__(self, assignments: Sequence[str] = (), **options: Any) -> None:
        for assignment in assignments:
            name, _, text = assignment.partition("=")
            try:
                options |= tomllib.loads(assignment)
            except tomllib.TOMLDecodeError:
                options[name] = text  # a string needs no quotes
        self.given = [name for name, value in options.items() if value is not None]
        self.settings, self._targets, self._brought = configure(**options)

    def identity(self) -> str:
        """Tells this request from others, whatever its inputs are."""
        files = [
            Path(path) for path in (self._targets, *self._brought.values()) if path is not None
        ]
        return f"{dataclasses.asdict(self.settings)} {stamp(files)}"

    def job(self, surveyed: dict[Found, Surveyed], device: torch.device) -> TrainingJob:
        with checking_the_call():
            sources = list(surveyed.values())
            if self._targets is not None:
                pairs = pair_files(list(surveyed), Path(self._targets), self.settings.bayer)
                sources = [one.paired_with(pairs[found]) for found, one in surveyed.items()]
            return TrainingJob(sources, self.settings, device, **self._brought)


class Job:
    def __init__(self, device: str) -> None:
        self.device = resolve_device(device)
        team.join(self.device)
        self.timings: dict[str, float] = {}
        self.failures: dict[object, str] = {}
        self.companions: dict[Found, list[Path]] = {}  # the other files of each surveyed set
        # File names are text, never markup.
        self._console = rich.console.Console(
            stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True
        )

    @property
    def exit_status(self) -> int:
        return 1 if self.failures else 0

    def say(self, message: str) -> None:
        """Of the job as a whole, so the leader alone says it."""
        if team.leads():
            self.say_own(message)

    def say_own(self, message: str) -> None:
        self._console.print(message)

    def fail(self, error: InputError) -> None:
        if str(error.args[0]) not in self.failures:
            self.failures[str(error.args[0])] = str(error)
            self.say_own(f"Failed: {error}")

    @contextlib.contextmanager
    def progress(self, activity: str) -> Iterator[Callable[[str, float], None]]:
        """A bar that names the device. Yields a function that takes a note and the share done."""
        began = time.perf_counter()
        with rich.progress.Progress(
            rich.progress.TextColumn(f"{activity} on {describe_device(self.device)}", markup=False),
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            refresh_per_second=4,
            disable=not team.leads(),
        ) as bar:
            task = bar.add_task("", total=1)
            yield lambda note, done: bar.update(task, description=note, completed=done)
            bar.update(task, description="", completed=1)
        self.timings[activity] = time.perf_counter() - began

    def survey(
        self, files: Sequence[Found], axes: str | None, bayer: bool
    ) -> dict[Found, Surveyed]:
        """Reads every header, and names the bad files."""
        began, surveyed = time.perf_counter(), {}
        for found, seen in look_at_all(files, axes, bayer).items():
            if isinstance(seen, InputError):
                if team.leads():
                    self.fail(seen)
                continue
            surveyed[found] = seen.surveyed
            if seen.left_out:
                parts = ", ".join(seen.left_out)
                self.say(f"{found.path}: leaving out what a result cannot hold: {parts}")
            if seen.companions:
                self.companions[found] = sorted(seen.companions)
                self.say(f"{found.path}: read as one with {len(seen.companions)} other files")
        self.timings["Measuring the noise"] = time.perf_counter() - began
        return surveyed

    def finished_model(self, path: Path, planned: TrainingJob) -> Model | None:
        """The model at `path`, if this very job made it."""
        try:
            model = load(path, self.device)
        except InputError:
            return None
        if model.config.get("fingerprint") != planned.fingerprint:
            return None
        self.say(f"Using {path}, which was trained on these files with these settings.")
        return model

    def resume(self, training: Training, overwrite: bool) -> None:
        """With `overwrite`, a checkpoint that is of no use gives way to a fresh start."""
        try:
            training.resume()
        except InputError as error:
            if not overwrite:
                raise click.UsageError(f"{error}; give --overwrite to start again") from error
        else:
            self.say(f"Continuing from {training.checkpoint}")

    def train(self, training: Training, target: Path) -> Model:
        assert training.checkpoint is not None
        try:
            with self.progress("Training") as training.progress:
                model = training.run()
        except KeyboardInterrupt:
            self.say(
                f"Saved a checkpoint to {training.checkpoint}. Run the same command to continue."
            )
            raise
        if team.leads():
            model.save(target)
            training.checkpoint.unlink(missing_ok=True)
        for line in describe(model.noise):
            self.say(line)
        self.say(f"Trained for {model.config['steps']} steps. The model is {target}")
        team.gather(None)
        # Each process has batch statistics and noise curves of its own.
        return model if team.leads() else load(target, self.device)
