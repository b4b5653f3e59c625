"""Training a fusion on its branches' results, which are computed once."""

import torch
from torch import Tensor, nn

from csu_fast import ops
from csu_fast.methods.base import Batch, Method


def _loss(network: nn.Module, batch: Batch) -> Tensor:
    """With no clean images, each layer holds two sides of a mirrored R2R pair, as channels."""
    sides = batch.target.shape[1] // network.channels
    results, targets = (
        torch.cat(layer.chunk(sides, dim=1)) for layer in (batch.noisy, batch.target)
    )
    return ops.masked_mse(network(results)[0], targets, batch.mask.repeat(sides, 1, 1, 1))


# Transposing would swap the branches' roles.
FUSION = Method(_loss, patch=24, has_direction=True)
