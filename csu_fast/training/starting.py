"""The shipped starting networks. They have seen generated images alone."""

import math
from pathlib import Path

import torch

from csu_fast.inference.archive import read_archive
from csu_fast.inference.kinds import Kind
from csu_fast.networks import Network

FOLDER = Path(__file__).with_name("start")
_FIRST, _LAST = "trunk.down.0.0.weight", "output."
_FREE_OPTIONS = {"channels", "context", "uncertainty"}


def shipped(kind: str, role: str) -> Network:
    return read_archive(FOLDER / f"{kind}-{role}.safetensors", "start").networks[role]


def start_from_shipped(network: Network) -> None:
    """Gives a network of the default shape its starting weights, and leaves any other as it is."""
    role = "teacher" if network.blind else "student"
    start = shipped(Kind(network.channels).name, role)
    fixed = start.options.keys() - _FREE_OPTIONS
    if type(network) is type(start) and all(network.options[k] == start.options[k] for k in fixed):
        start_from(start, network)


@torch.no_grad()
def start_from(start: Network, network: Network) -> None:
    """From a grey start, several channels have their brightness denoised. Any neighbouring planes
    begin with no say.
    """
    channels, ours = network.channels, dict(network.named_parameters())
    copies = channels // start.channels
    for name, value in start.named_parameters():
        if name == _FIRST:
            ours[name].zero_()[:, :channels] = value / math.sqrt(copies)
        elif name.startswith(_LAST):
            rows = value.repeat_interleave(copies, 0)[: len(ours[name])]
            rows[:channels] /= math.sqrt(copies)
            ours[name][: len(rows)] = rows
        else:
            ours[name].copy_(value)
