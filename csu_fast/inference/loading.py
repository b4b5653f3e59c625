"""Models from files, and from a caller's own modules."""

import os
from pathlib import Path

import torch
from torch import nn

from csu_fast.errors import InputError
from csu_fast.inference.archive import is_archive, read_archive
from csu_fast.inference.devices import resolve_device
from csu_fast.inference.kinds import Kind
from csu_fast.inference.model import NATURAL, Model
from csu_fast.inference.published import read_published
from csu_fast.networks import Network
from csu_fast.networks.foreign import Foreign
from csu_fast.networks.fusion import AttentionFusion

File = str | os.PathLike[str]


def load(
    source: File | nn.Module,
    device: str | torch.device = "auto",
    *,
    fusion: File | None = None,
    channels: int = 1,
) -> Model:
    """Reads a model that `Model.save` wrote, or published weights. Nothing is executed.

    Args:
        source: the file; or a denoiser of your own, which maps (N, `channels`, H, W) on [0, 1].
        fusion: a file whose fusion the model takes: published weights, or another model.
    """
    resolved = resolve_device(device)
    if isinstance(source, nn.Module):
        model = _of_fixed_scale("the module", Foreign(source, channels), resolved)
    else:
        model = _read(Path(source), resolved)
    if not model.networks:
        raise InputError(source, "holds a fusion alone: load its denoiser, with this as the fusion")
    if fusion is None:
        return model
    donor = _read(Path(fusion), resolved)
    if not all(f"fusion-{kind}" in donor.fusions for kind in model.networks):
        raise InputError(fusion, f"holds no fusion for {' and '.join(model.networks)} images")
    if bool(donor.config.get("white")) != bool(model.config.get("white")):
        raise InputError(fusion, "is for images that are scaled in another way than the model's")
    config = model.config | {"fusion": donor.config["fusion"]}
    return Model(model.networks, config, model.noise, resolved, model.curve, donor.fusions)


def _read(path: Path, device: torch.device) -> Model:
    if not is_archive(path):
        return _of_fixed_scale(path, read_published(path), device)
    archive = read_archive(path, "model")
    fusions = {k: v for k, v in archive.networks.items() if k.startswith(("fusion-", "teacher-"))}
    networks = {kind: one for kind, one in archive.networks.items() if kind not in fusions}
    config, noise, curve = (archive.record[key] for key in ("config", "noise", "curve"))
    return Model(networks, config, noise, device, curve, fusions)


def _of_fixed_scale(name: object, network: Network, device: torch.device) -> Model:
    if network.channels not in (1, 3):
        raise InputError(name, f"is for {network.channels} channels, not 1 or 3")
    kind, config = Kind(network.channels).name, {"white": NATURAL}
    if isinstance(network, AttentionFusion):
        return Model({}, config | {"fusion": "dual"}, [], device, (), {f"fusion-{kind}": network})
    return Model({kind: network}, config, [], device)
