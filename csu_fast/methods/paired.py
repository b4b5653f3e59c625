"""Training on pairs. With noisy targets it is Noise2Noise (Lehtinen et al. 2018)."""

from torch import Tensor, nn

from csu_fast import ops
from csu_fast.methods.base import Batch, Method


def _loss(network: nn.Module, batch: Batch) -> Tensor:
    return ops.masked_mse(network(batch.noisy)[0], batch.target, batch.mask)


SUPERVISED = Method(_loss, needs="target")
NOISE2NOISE = Method(_loss, needs="target", noisy_target=True)
