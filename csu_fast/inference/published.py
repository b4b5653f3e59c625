"""DnCNN weights as KAIR, SaoYan's DnCNN-PyTorch and DEU publish them."""

import re
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from csu_fast.errors import InputError
from csu_fast.inference.archive import is_safetensors
from csu_fast.io.image_file import reading
from csu_fast.networks.dncnn import DnCNN

_KEY = re.compile(r"(?:module\.)?(?P<layout>model|dncnn|dncnn\.dncnn)\.(?P<rest>\d+\.\w+)")
_KAIR_EPSILON, _USUAL_EPSILON = 1e-4, 1e-5


def read_published(path: Path) -> DnCNN:
    with reading(path):
        if is_safetensors(path):
            weights = safetensors.torch.load_file(path)
        else:
            with path.open("rb") as file:
                weights = torch.load(file, map_location="cpu", weights_only=True)
        matches = [match for key in weights if (match := _KEY.fullmatch(key))]
        if not matches or len(matches) < len(weights):
            raise InputError(path, "holds neither a csu_fast model nor a DnCNN in a known layout")
        state = {match["rest"]: weights[match[0]] for match in matches}
        if not all(value.isfinite().all() for value in state.values()):
            raise InputError(path, "is damaged: it holds values that are not finite")
        return _dncnn(state, _KAIR_EPSILON if matches[0]["layout"] == "model" else _USUAL_EPSILON)


def _dncnn(state: dict[str, Tensor], epsilon: float) -> DnCNN:
    convolutions = [int(key.partition(".")[0]) for key, value in state.items() if value.ndim == 4]
    width, channels = state["0.weight"].shape[:2]
    normalised = any(key.endswith("running_var") for key in state)
    with torch.random.fork_rng(devices=[]):
        network = DnCNN(
            channels,
            depth=len(convolutions),
            width=width,
            bias="0.bias" in state,
            epsilon=epsilon if normalised else None,
        )
    # Theirs predict the noise, and ours the correction.
    last = f"{max(convolutions)}."
    network.layers.load_state_dict({k: -v if k.startswith(last) else v for k, v in state.items()})
    return network
