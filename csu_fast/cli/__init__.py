"""The `csu-fast` command line. Each command imports its work when it runs, so help is quick."""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from csu_fast import __version__
from csu_fast.errors import InputError, TrainingError

_INTERRUPTED = 130
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_NEW_FILE = click.Path(dir_okay=False, path_type=Path)
_EXISTING = click.Path(exists=True, path_type=Path)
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

    Start with: csu-fast denoise FOLDER -o OUT

    Exit status: 0 all done, 1 some files failed, 2 bad call.
    """


@contextlib.contextmanager
def _importing() -> Iterator[None]:
    """Hides what the block loads from the garbage collector, whose passes over torch's modules,
    as they load and again at exit, would take a third of a short command's time.
    """
    if "torch" in sys.modules:  # the process is another program's
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _refuse_an_images_name(_: click.Context, __: click.Parameter, folder: Path) -> Path:
    if folder.suffix.lower() in (".tif", ".tiff", ".png") and not folder.exists():
        raise click.BadParameter("give a folder. The results in it keep their inputs' names.")
    return folder


def _options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


_axes_option = click.option(
    "--axes", help="Axes such as TZCYX, in place of those that the files state."
)
_white_option = click.option(
    "--white", type=float, help="The value of white, for a model of a fixed scale."
)
_budget_options = _options(
    click.option("--time", "seconds", type=float, help="Seconds of training, all stages together."),
    click.option("--steps", type=int, help="Steps of training. The default suits the data."),
    click.option("--seed", type=int, help="Same seed and steps, same result.  [default: 0]"),
    click.option("--device", default="auto", show_default=True, help="auto, cpu or cuda[:N]."),
)
_training_options = _options(
    click.argument("inputs", nargs=-1, required=True, type=_EXISTING),
    _budget_options,
    click.option(
        "--method",
        help="csu (the default), laine, n2v, n2v2, struct-n2v, nbr, b2ub, r2r, noisier2noise, n2n"
        " or supervised.",
    ),
    click.option(
        "--network", help="unet (the default), dncnn, b2ub-unet, nbr-unet, memnet or ridnet."
    ),
    click.option(
        "--cyclic-shift", help="A second stage after the method: none, paper or corrected."
    ),
    click.option(
        "--targets", type=_EXISTING, help="For paired methods: files of the inputs' names."
    ),
    click.option("--teacher", type=_FILE, help="A model or published weights to learn from."),
    click.option("--fusion", help="Also train a fusion: blend, dual, spatial or channel."),
    click.option("--backbone", type=_FILE, help="A model or published weights to fuse."),
    click.option("--bayer", is_flag=True, default=None, help="The images are raw Bayer mosaics."),
    click.option(
        "--preset", help="paper-srgb, paper-grey, paper-raw, report-backbone or report-fusion."
    ),
    click.option("--config", type=_FILE, help="A TOML file of settings."),
    click.option("--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Any setting."),
    click.option(
        "--precision", help="float32 or mixed. By default training is mixed, and prediction is not."
    ),
    _axes_option,
    click.option("--tensorboard", type=_FOLDER, help="A folder for TensorBoard's logs."),
    click.option("--overwrite", is_flag=True, help="Replace existing results."),
)


@main.command()
@click.option(
    "-o",
    "--output",
    required=True,
    type=_FOLDER,
    callback=_refuse_an_images_name,
    help="The folder for the results.",
)
@click.option(
    "--model",
    type=_FILE,
    help="Skip learning and use this model, such as an earlier OUT/csu-fast/model.safetensors.",
)
@_training_options
@click.option(
    "--dtype",
    default="auto",
    show_default=True,
    help="same, float32, or auto: the same unless rounding would spoil the result.",
)
@click.option(
    "--ensemble", default="none", show_default=True, help="none, flips, fusion, masks or joint."
)
@click.option("--fusion-weights", type=_FILE, help="A fusion to go with --model.")
@click.option("--uncertainty", is_flag=True, help="Also map each result's standard error.")
@click.option("--spread", is_flag=True, help="Also map how the ensemble's branches disagree.")
@_white_option
def denoise(**options: Any) -> None:
    """Learn from noisy image files or folders, then denoise them."""
    with _importing():
        from csu_fast.cli.denoise import denoise_files
    raise SystemExit(denoise_files(**options))


@main.command()
@click.option("-o", "--output", required=True, type=_NEW_FILE, help="The model file to write.")
@_training_options
@click.option("--resume", is_flag=True, help="Insist on a checkpoint to continue from.")
def train(**options: Any) -> None:
    """Learn from noisy files or folders, and save the model."""
    with _importing():
        from csu_fast.cli.train import train_model
    raise SystemExit(train_model(**options))


@main.command()
@click.argument("result", type=_EXISTING)
@click.argument("reference", type=_EXISTING)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--peak",
    type=click.FloatRange(0, min_open=True),
    metavar="FLOAT",
    help="The value of white. By default the maximum of the reference's type, or 1 for floats.",
)
@click.option(
    "--round/--no-round",
    "rounded",
    default=True,
    show_default=True,
    help="Round each result if its reference holds whole numbers.",
)
@click.option(
    "--window",
    type=click.Choice(["gaussian", "box"]),
    default="gaussian",
    show_default=True,
    help="SSIM's window. box is scikit-image's.",
)
def evaluate(**options: Any) -> None:
    """Score results against references: PSNR and SSIM.

    RESULT and REFERENCE are files, or folders whose files pair by name.
    """
    with _importing():
        from csu_fast.cli.evaluate import evaluate_files
    raise SystemExit(evaluate_files(**options))


@main.command()
@click.argument("model", type=_FILE)
@click.option(
    "-o",
    "--output",
    required=True,
    type=_NEW_FILE,
    help="NAME.onnx, or NAME.zip for a BioImage.IO package.",
)
@click.option(
    "--like",
    type=_EXISTING,
    help="Keep this image's offset and noise level. By default the export measures each input.",
)
@click.option("--channel", type=click.IntRange(0), help="Which channel of --like, counting from 0.")
@_white_option
@click.option("--kind", help="Which network, such as grey or colour, if the model has several.")
@click.option("--overwrite", is_flag=True, help="Replace an existing file.")
def export(**options: Any) -> None:
    """Write a model as ONNX or as a BioImage.IO package.

    The export takes raw intensities, and gives raw intensities.
    """
    with _importing():
        from csu_fast.cli.export import export_model
    export_model(**options)


@main.command()
@click.argument("paths", nargs=-1, type=_EXISTING)
@_axes_option
@click.option("--check", is_flag=True, help="Hold every kernel to its reference on this device.")
def info(**options: Any) -> None:
    """Show the device and back ends, or what files hold.

    PATHS are images, folders of them, or models.
    """
    with _importing():
        from csu_fast.cli.info import show_info
    raise SystemExit(show_info(**options))


@main.command()
@click.option("-o", "--output", default="demo", show_default=True, type=_FOLDER, help="Its folder.")
@_budget_options
def demo(**options: Any) -> None:
    """Denoise generated microscope images, and score the result."""
    with _importing():
        from csu_fast.cli.demo import run_demo
    raise SystemExit(run_demo(**options))
