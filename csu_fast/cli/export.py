"""`csu-fast export`."""

from pathlib import Path
from typing import Any

import click
import rich.console

from csu_fast.cli.job import check_writable, checking_the_call
from csu_fast.errors import InputError
from csu_fast.inference.loading import load


def export_model(model: Path, output: Path, overwrite: bool, **options: Any) -> None:
    try:
        from csu_fast.export import export
    except ImportError as error:
        raise click.ClickException(str(error)) from error
    with checking_the_call():
        check_writable(output.parent)
        if output.resolve() == model.resolve():
            raise InputError(output, "is the model itself")
        if output.exists() and not overwrite:
            raise InputError(output, "exists; give --overwrite to replace it")
        denoiser = load(model, "cpu")
        with rich.console.Console(stderr=True).status("Tracing the model, and checking the export"):
            export(denoiser, output, **options)
    click.echo(f"Wrote {output}", err=True)
