"""The shipped starting networks. They are grey, and have seen generated images alone."""

import math
from pathlib import Path

import torch

from csu_fast.inference.archive import read_archive
from csu_fast.networks import Network

FOLDER = Path(__file__).with_name("start")
_FIRST, _LAST = "trunk.down.0.0.weight", "output."
_FREE_OPTIONS = {"channels", "context", "uncertainty"}


@torch.no_grad()
def start_from_shipped(network: Network) -> None:
    """Gives a network of the default shape its starting weights, and leaves any other as it is.

    A colour network starts by treating brightness as the grey one does, and any neighbouring
    planes start with no say.
    """
    role = "teacher" if network.blind else "student"
    shipped = read_archive(FOLDER / f"{role}.safetensors", "start").networks[role]
    fixed = shipped.options.keys() - _FREE_OPTIONS
    if type(network) is not type(shipped) or any(
        network.options[name] != shipped.options[name] for name in fixed
    ):
        return
    channels, ours = network.channels, dict(network.named_parameters())
    for name, value in shipped.named_parameters():
        if name == _FIRST:
            ours[name].zero_()[:, :channels] = value / math.sqrt(channels)
        elif name.startswith(_LAST):
            ours[name][:channels] = value[0] / math.sqrt(channels)
            ours[name][channels : 2 * channels] = value[1]
        else:
            ours[name].copy_(value)
