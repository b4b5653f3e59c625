"""`csu-fast info`."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import torch

from csu_fast import __version__, networks
from csu_fast.errors import InputError
from csu_fast.inference.archive import Archive, is_archive, is_weights, read_archive
from csu_fast.inference.devices import describe_device, resolve_device
from csu_fast.inference.published import read_published
from csu_fast.io.formats import FORMATS, find_images, open_image
from csu_fast.noise.calibration import calibrate
from csu_fast.ops import backends, registry
from csu_fast.training import findings
from csu_fast.training.settings import Settings

_ALWAYS_SHOWN = "method", "seed"


def show_info(paths: Sequence[Path], axes: str | None, check: bool) -> int:
    failed = False
    if not paths:
        click.echo("\n".join(_installation()))
    elif not (files := find_images(paths)):
        raise click.UsageError(f"{', '.join(map(str, paths))}: no images found")
    else:
        for found in files:
            try:
                click.echo("\n".join(_file(found.path, axes)))
            except InputError as error:
                click.echo(f"Failed: {error}", err=True)
                failed = True
    if check:
        failed |= not _check_device()
    return int(failed)


def _check_device() -> bool:
    from csu_fast.ops.self_check import check_kernels

    with registry.kernels_on_trust():
        faults = dict(check_kernels(resolve_device("auto")))
    for name, fault in faults.items():
        click.echo(f"{name}: {fault or 'matches its reference'}")
    return not any(faults.values())


def _installation() -> Iterator[str]:
    yield f"csu_fast {__version__}, torch {torch.__version__}"
    yield f"device: {describe_device(resolve_device('auto'))}"
    for backend in backends.BACKENDS:
        yield f"back end {backend}: {backends.why_missing(backend) or 'available'}"


def _file(path: Path, axes: str | None) -> Iterator[str]:
    is_model = path.suffix.lower() not in FORMATS and path.is_file() and is_weights(path)
    return _model(path) if is_model else _image(path, axes)


def _model(path: Path) -> Iterator[str]:
    if is_archive(path):
        archive = read_archive(path)
        yield f"{path}: a csu_fast {archive.kind}"
    else:
        archive = Archive("published", {"published": read_published(path)}, {"config": {}})
        yield f"{path}: published weights"
    for name, network in archive.networks.items():
        parameters = sum(p.numel() for p in network.parameters())
        yield f"network {name}: {networks.describe(network)['name']}, {parameters:,} parameters"
    # Most settings belong to other methods, and would mislead at their defaults.
    defaults = dataclasses.asdict(Settings())
    for key, value in archive.record["config"].items():
        if key in _ALWAYS_SHOWN or value != defaults.get(key):
            yield f"{key}: {value}"
    if archive.kind == "model":
        yield from findings.describe(archive.record["noise"])


def _image(path: Path, axes: str | None) -> Iterator[str]:
    with open_image(path, axes) as file:
        for series in file.series:
            yield f"{series.name}: axes {series.axes}, shape {series.shape}, {series.dtype}"
            groups = calibrate(series)
            levels = (
                f"{n:.3g}" + " (correlated)" * g.correlated for g in groups for n in g.noise.flat
            )
            yield f"  noise by channel: {', '.join(levels)}"
