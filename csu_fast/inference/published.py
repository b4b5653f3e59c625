"""Other people's weights: DnCNN in the KAIR, SaoYan and DEU layouts; DEU's MemNet and fusion."""

import re
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from csu_fast.errors import InputError
from csu_fast.inference.archive import check_finite, is_safetensors, is_weights
from csu_fast.io.image_file import reading
from csu_fast.networks import Network
from csu_fast.networks.dncnn import DnCNN
from csu_fast.networks.fusion import BRANCHES, AttentionFusion
from csu_fast.networks.memnet import MemNet

State = dict[str, Tensor]

_DNCNN_KEY = re.compile(r"(?P<layout>model|dncnn|dncnn\.dncnn)\.(?P<rest>\d+\.\w+)")
_KAIR_EPSILON, _USUAL_EPSILON = 1e-4, 1e-5
_OUR_NAMES = {
    "feature_extractor": "first",
    "dense_memory": "blocks",
    "recursive_unit": "steps",
    "relu_conv1": "0",
    "relu_conv2": "1",
    "gate_unit": "gate",
    "reconstructor": "last",
    "resblocks.resblocks": "paths.spatial",
    "seblock.fc": "paths.channel",
    "fusion": "merge",
}


def read_published(path: Path) -> Network:
    if not is_weights(path):
        raise InputError(path, "cannot be read as a model: it is no .safetensors or .pth file")
    with reading(path), torch.random.fork_rng(devices=[]):
        if is_safetensors(path):
            weights = safetensors.torch.load_file(path)
        else:
            with path.open("rb") as file:
                weights = torch.load(file, map_location="cpu", weights_only=True)
        state = {key.removeprefix("module."): value for key, value in weights.items()}
        check_finite(path, state)
        if "feature_extractor.conv.weight" in state:
            width, channels = state["feature_extractor.conv.weight"].shape[:2]
            return _renamed(state, MemNet(channels, width=width))
        if "fusion.weight" in state:
            channels, doubled = state["fusion.weight"].shape[:2]
            sets = {2 * channels * len(modes): name for name, modes in BRANCHES.items()}
            return _renamed(state, AttentionFusion(channels, "dual", sets[doubled], "released"))
        matches = [match for key in state if (match := _DNCNN_KEY.fullmatch(key))]
        if not matches or len(matches) < len(state):
            raise InputError(path, "holds neither a csu_fast model nor weights in a known layout")
        epsilon = _KAIR_EPSILON if matches[0]["layout"] == "model" else _USUAL_EPSILON
        return _dncnn({match["rest"]: state[match[0]] for match in matches}, epsilon)


def _renamed(state: State, network: Network) -> Network:
    theirs = re.compile("|".join(map(re.escape, _OUR_NAMES)))
    network.load_state_dict(
        {theirs.sub(lambda m: _OUR_NAMES[m[0]], k): v for k, v in state.items()}
    )
    return network


def _dncnn(state: State, epsilon: float) -> DnCNN:
    convolutions = [int(key.partition(".")[0]) for key, value in state.items() if value.ndim == 4]
    width, channels = state["0.weight"].shape[:2]
    normalised = any(key.endswith("running_var") for key in state)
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
