"""The `csu-fast` command line. Each command imports its work when it runs, so help is quick."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from csu_fast import __version__
from csu_fast.errors import InputError, TrainingError

_INTERRUPTED = 130
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, TrainingError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="csu-fast")
def main() -> None:
    """Denoise images with no clean examples.

    Exit status: 0 all done, 1 some files failed, 2 bad call.
    """


def _options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


_budget_options = _options(
    click.option("--time", "seconds", type=float, help="Seconds of training, all stages together."),
    click.option("--steps", type=int, help="Steps of training. The default suits the data."),
    click.option("--seed", default=0, show_default=True, help="Same seed and steps, same result."),
    click.option("--device", default="auto", show_default=True, help="auto, cpu or cuda[:N]."),
)
_training_options = _options(
    click.argument("inputs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)),
    _budget_options,
    click.option("--method", default="csu", show_default=True, help="How to learn."),
    click.option("--network", default="unet", show_default=True, help="unet or dncnn."),
    click.option("--axes", help="Axes such as TZCYX, in place of those that the files state."),
    click.option("--overwrite", is_flag=True, help="Replace existing results."),
)


@main.command()
@click.option("-o", "--output", required=True, type=_FOLDER, help="The folder for the results.")
@click.option("--model", type=_FILE, help="Skip learning and use this model.")
@_training_options
@click.option(
    "--dtype",
    default="auto",
    show_default=True,
    help="same, float32, or auto: the same unless rounding would spoil the result.",
)
@click.option("--ensemble", default="none", show_default=True, help="none, or flips: 8 passes.")
def denoise(**options: Any) -> None:
    """Learn from noisy TIFF and PNG files or folders, then denoise them."""
    from csu_fast.cli.denoise import denoise_files

    raise SystemExit(denoise_files(**options))


@main.command()
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The model file to write.",
)
@_training_options
@click.option("--resume", is_flag=True, help="Continue from the checkpoint that Ctrl-C left.")
def train(**options: Any) -> None:
    """Learn from noisy files or folders, and save the model."""
    from csu_fast.cli.train import train_model

    raise SystemExit(train_model(**options))


@main.command()
@click.argument("file", required=False, type=_FILE)
def info(file: Path | None) -> None:
    """Show the device and back ends, or what an image or model holds."""
    from csu_fast.cli.info import describe

    for line in describe(file):
        click.echo(line)


@main.command()
@click.option("-o", "--output", default="demo", show_default=True, type=_FOLDER)
@_budget_options
def demo(**options: Any) -> None:
    """Generate noisy microscope images, denoise them and score the result."""
    from csu_fast.cli.demo import run_demo

    raise SystemExit(run_demo(**options))
