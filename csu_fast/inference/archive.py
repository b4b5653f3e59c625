"""The safetensors container of models and checkpoints. docs/formats.md describes it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from csu_fast import __version__, networks
from csu_fast.errors import InputError
from csu_fast.io.image_file import reading
from csu_fast.io.partials import replacing

FORMAT_VERSION = 1
_HEADER_KEY = "csu_fast"
_PYTORCH_STARTS = b"PK\x03\x04", b"\x80\x02\x8a\x0a"


@dataclass
class Archive:
    kind: str  # "model" or "checkpoint"
    networks: dict[str, networks.Network]
    record: dict[str, Any]
    state: dict[str, Tensor] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        tensors = {f"state/{key}": value for key, value in self.state.items()}
        for name, network in self.networks.items():
            tensors |= {f"networks/{name}/{k}": v for k, v in network.state_dict().items()}
        header = {
            "format_version": FORMAT_VERSION,
            "written_by": __version__,
            "kind": self.kind,
            "networks": {name: networks.describe(net) for name, net in self.networks.items()},
            "record": self.record,
        }
        tensors = {key: value.to("cpu", copy=True).contiguous() for key, value in tensors.items()}
        with replacing(path) as temporary:
            metadata = {_HEADER_KEY: json.dumps(header)}
            temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def _start_of(path: Path) -> bytes:
    """A model may be saved under any name, so its first bytes tell what it is."""
    with reading(path), path.open("rb") as file:
        return file.read(9)


def is_safetensors(path: Path) -> bool:
    return _start_of(path)[8:] == b"{"  # after the length of its JSON header


def is_weights(path: Path) -> bool:
    """Whether safetensors or PyTorch wrote it."""
    return is_safetensors(path) or _start_of(path).startswith(_PYTORCH_STARTS)


def is_archive(path: Path) -> bool:
    """False for other people's weights, as safetensors or as PyTorch saves them."""
    if not is_safetensors(path):
        return False
    with reading(path), safetensors.safe_open(path, "pt") as file:
        return _HEADER_KEY in (file.metadata() or {})


def check_finite(path: Path, tensors: dict[str, Tensor]) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(path, "is damaged: it holds values that are not finite")


def read_archive(path: Path, kind: str | None = None) -> Archive:
    with reading(path), safetensors.safe_open(path, "pt") as file:
        if _HEADER_KEY not in (file.metadata() or {}):
            raise InputError(path, "was not saved by csu_fast")
        header = json.loads(file.metadata()[_HEADER_KEY])
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(path, f"needs csu_fast {header['written_by']} or later")
        if kind not in (None, header["kind"]):
            raise InputError(path, f"is a {header['kind']}, not a {kind}")
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        check_finite(path, tensors)

        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        loaded = {}
        for name, description in header["networks"].items():
            # A throwaway initialisation must not advance the caller's random numbers.
            with torch.random.fork_rng(devices=[]):
                loaded[name] = networks.rebuild(description).eval()
            loaded[name].load_state_dict(under(f"networks/{name}/"))
        return Archive(header["kind"], loaded, header["record"], under("state/"))
