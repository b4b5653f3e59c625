"""Learning from pairs: with a clean target, or another noisy one (Lehtinen et al. 2018).

The ensemble-fusion report's backbones add frequency masking and auxiliary losses to this.
"""

import torch
from torch import Tensor, nn

from csu_fast import ops
from csu_fast.methods.base import Batch, Method
from csu_fast.ops.dct import dct_basis

AUXILIARY_LOSSES = "none", "l1", "l2", "image"

_MASKED_RADIUS, _RADIUS_SPREAD = 0.85, 0.15


def masked_frequencies(images: Tensor, seed: Tensor) -> Tensor:
    """What stochastic frequency masking (El Helou et al. 2020) takes from each image: nothing from
    half of them, and a random band of high frequencies from the rest.
    """
    below, above, coin = ops.add_noise(images.new_zeros(len(images), 3, 1, 1), seed, 1.0).split(
        1, 1
    )
    height, width = images.shape[2:]
    u, v = (torch.arange(side, device=images.device) for side in (height, width))
    radius = ((u[:, None] ** 2 + v**2) / (height**2 + width**2)).sqrt()
    offset = (radius - _MASKED_RADIUS) / _RADIUS_SPREAD
    band = (-below.abs() < offset) & (offset < above.abs()) & (coin > 0)
    down, across = dct_basis(height, images), dct_basis(width, images)
    return down.T @ (band * (down @ images @ across.T)) @ across


def _loss(network: nn.Module, batch: Batch, frequency_masking: bool, auxiliary_loss: str) -> Tensor:
    noisy, target = batch.noisy, batch.target
    if frequency_masking:
        lost = masked_frequencies(target, batch.seed)
        noisy, target = noisy - lost, target - lost
    prediction = network(noisy)[0]
    loss = ops.masked_mse(prediction, target, batch.mask)
    if auxiliary_loss == "none":
        return loss
    # Both networks take their step from this one loss.
    estimate = network(noisy, estimates=True)[0].float()
    if auxiliary_loss == "image":
        loss, aim = loss + ops.masked_mse(estimate, target, batch.mask), prediction
    else:
        aim = (prediction - target).abs() ** (1 if auxiliary_loss == "l1" else 2)
    return loss + ops.masked_mse(estimate, aim, batch.mask)


_SETTINGS = "frequency_masking", "auxiliary_loss"
SUPERVISED = Method(_loss, _SETTINGS, needs="target")
NOISE2NOISE = Method(_loss, _SETTINGS, needs="target", noisy_target=True)
