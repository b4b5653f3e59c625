"""`csu-fast info`."""

from collections.abc import Iterator
from pathlib import Path

import click
import torch

from csu_fast import __version__, networks
from csu_fast.inference.archive import Archive, is_archive, read_archive
from csu_fast.inference.devices import describe_device, resolve_device
from csu_fast.inference.published import read_published
from csu_fast.io.formats import open_image
from csu_fast.noise.calibration import calibrate
from csu_fast.ops import backends, registry
from csu_fast.training import findings


def describe(file: Path | None) -> Iterator[str]:
    if file is None:
        return _installation()
    return _archive(file) if file.suffix in (".safetensors", ".pth", ".pt") else _image(file)


def check_device() -> int:
    from csu_fast.ops.self_check import check_kernels

    with registry.kernels_on_trust():
        faults = dict(check_kernels(resolve_device("auto")))
    for name, fault in faults.items():
        click.echo(f"{name}: {fault or 'matches its reference'}")
    return int(any(faults.values()))


def _installation() -> Iterator[str]:
    yield f"csu_fast {__version__}, torch {torch.__version__}"
    yield f"device: {describe_device(resolve_device('auto'))}"
    for backend in backends.BACKENDS:
        yield f"back end {backend}: {backends.why_missing(backend) or 'available'}"


def _archive(path: Path) -> Iterator[str]:
    if is_archive(path):
        archive = read_archive(path)
        yield f"{path}: a csu_fast {archive.kind}"
    else:
        archive = Archive("published", {"published": read_published(path)}, {"config": {}})
        yield f"{path}: published weights"
    for name, network in archive.networks.items():
        parameters = sum(p.numel() for p in network.parameters())
        yield f"network {name}: {networks.describe(network)['name']}, {parameters:,} parameters"
    for key, value in archive.record["config"].items():
        if value not in (None, {}):
            yield f"{key}: {value}"
    if archive.kind == "model":
        yield from findings.describe(archive.record["noise"])


def _image(path: Path) -> Iterator[str]:
    with open_image(path) as file:
        for series in file.series:
            yield f"{series.name}: axes {series.axes}, shape {series.shape}, {series.dtype}"
            groups = calibrate(series)
            levels = (
                f"{n:.3g}" + " (correlated)" * g.correlated for g in groups for n in g.noise.flat
            )
            yield f"  noise by channel: {', '.join(levels)}"
