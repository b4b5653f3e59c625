"""What the commands share: messages, progress, surveying files and running the training."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click
import rich.console
import rich.progress

from csu_fast.errors import InputError
from csu_fast.inference.devices import describe_device, resolve_device
from csu_fast.inference.model import Model
from csu_fast.io.formats import FORMATS, Found, find_images, open_image
from csu_fast.training.loop import Training
from csu_fast.training.survey import Surveyed, summarise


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


def find_inputs(inputs: Sequence[Path], outside: Path | None = None) -> list[Found]:
    if found := find_images(inputs, outside):
        return found
    raise InputError(", ".join(map(str, inputs)), f"no images found ({', '.join(FORMATS)})")


class Job:
    def __init__(self, device: str) -> None:
        self.device = resolve_device(device)
        self.failures: dict[object, str] = {}
        # File names are text, never markup.
        self._console = rich.console.Console(
            stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True
        )

    @property
    def exit_status(self) -> int:
        return 1 if self.failures else 0

    def say(self, message: str) -> None:
        self._console.print(message)

    def fail(self, error: InputError) -> None:
        if error.args[0] not in self.failures:
            self.failures[error.args[0]] = str(error)
            self.say(f"Failed: {error}")

    @contextlib.contextmanager
    def progress(self, activity: str) -> Iterator[Callable[[str, float], None]]:
        """A bar that names the device. Yields a function that takes a note and the share done."""
        with rich.progress.Progress(
            rich.progress.TextColumn(f"{activity} on {describe_device(self.device)}", markup=False),
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeElapsedColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            refresh_per_second=4,
        ) as bar:
            task = bar.add_task("", total=1)
            yield lambda note, done: bar.update(task, description=note, completed=done)
            bar.update(task, description="", completed=1)

    def survey(self, files: Sequence[Found], axes: str | None) -> dict[Found, Surveyed]:
        """Reads every header and names the bad files. A set of files counts once, as its first."""
        surveyed, errors = {}, {}
        claimed: set[Path] = set()
        for found in files:
            if found.path.resolve() in claimed:
                continue
            try:
                with open_image(found.path, axes) as file:
                    surveyed[found] = Surveyed(found.path, axes, summarise(file.series))
                    claimed |= file.companions
            except InputError as error:
                errors[found] = error
            else:
                if file.companions:
                    self.say(f"{found.path}: read as one with {len(file.companions)} other files")
        for found, failure in errors.items():
            if found.path.resolve() not in claimed:
                self.fail(failure)
        return {
            found: one for found, one in surveyed.items() if found.path.resolve() not in claimed
        }

    def train(self, training: Training, target: Path, how_to_resume: str) -> Model:
        assert training.checkpoint is not None
        try:
            with self.progress("Training") as training.progress:
                model = training.run()
        except KeyboardInterrupt:
            self.say(f"Saved a checkpoint to {training.checkpoint}. {how_to_resume}")
            raise
        model.save(target)
        training.checkpoint.unlink(missing_ok=True)
        self.say(f"Trained for {model.config['steps']} steps. The model is {target}")
        return model
