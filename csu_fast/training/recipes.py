"""Methods, as sequences of stages for the training loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from csu_fast.methods.blind_spot import blind_spot_loss
from csu_fast.methods.cyclic_shift import cyclic_shift_loss
from csu_fast.networks import Network
from csu_fast.training.labels import label_pool
from csu_fast.training.pool import Pool


@dataclass(frozen=True)
class Stage:
    name: str
    network: str
    loss: Callable[[nn.Module, Tensor], Tensor]
    # From the pool and the previous stage's network: the layers to cut patches from, and any
    # noise curves found.
    prepare: Callable[[Pool, Any], tuple[Tensor, list[dict[str, Any]]]]
    share: float  # of the budget
    batch: int
    patch: int


def _noisy_alone(pool: Pool, _: Network | None) -> tuple[Tensor, list[dict[str, Any]]]:
    return torch.cat([pool.noisy, pool.mask], dim=1), []


def _csu(network: str, device: torch.device) -> list[Stage]:
    batch = 32 if device.type == "cuda" else 4
    return [
        Stage("teacher", "blind-spot", blind_spot_loss, _noisy_alone, 0.55, batch, patch=32),
        Stage("student", network, cyclic_shift_loss, label_pool, 0.45, batch, patch=64),
    ]


# The last stage's network is the denoiser.
METHODS: dict[str, Callable[[str, torch.device], list[Stage]]] = {"csu": _csu}
