"""Neighbor2Neighbor (Huang et al. 2021)."""

import torch
from torch import Tensor, nn

from csu_fast import ops
from csu_fast.methods.base import Batch, Method


def _loss(network: nn.Module, batch: Batch, gamma: float) -> Tensor:
    with torch.no_grad():
        denoised = ops.neighbour_subsample(network(batch.noisy)[0], batch.seed)
    first, second = ops.neighbour_subsample(batch.noisy, batch.seed)
    mask = torch.mul(*ops.neighbour_subsample(batch.mask, batch.seed))
    return ops.neighbour_loss(network(first)[0], second, *denoised, gamma * batch.progress, mask)


NEIGHBOR2NEIGHBOR = Method(_loss, ("gamma",), shrinks_by=2)
