"""Denoising networks: plain ``nn.Module``s that can be rebuilt from a name and options."""

from typing import Any

from csu_fast.networks.base import Network
from csu_fast.networks.blind_spot import BlindSpotNet
from csu_fast.networks.dncnn import DnCNN
from csu_fast.networks.fusion import AttentionFusion, Blend
from csu_fast.networks.memnet import MemNet
from csu_fast.networks.paper_unets import Blind2UnblindUNet, NeighbourUNet
from csu_fast.networks.ridnet import RIDNet
from csu_fast.networks.unet import UNet

DENOISERS: dict[str, type[Network]] = {
    "unet": UNet,
    "dncnn": DnCNN,
    "b2ub-unet": Blind2UnblindUNet,
    "nbr-unet": NeighbourUNet,
    "memnet": MemNet,
    "ridnet": RIDNet,
}
NETWORKS = DENOISERS | {
    "blind-spot": BlindSpotNet,
    "attention-fusion": AttentionFusion,
    "blend": Blend,
}


def describe(network: Network) -> dict[str, Any]:
    """The JSON that `rebuild` takes."""
    name = next(name for name, kind in NETWORKS.items() if type(network) is kind)
    return {"name": name, "options": network.options}


def rebuild(description: dict[str, Any]) -> Network:
    return NETWORKS[description["name"]](**description["options"])
