"""Blind2Unblind (Wang et al. 2022)."""

import torch
from torch import Tensor, nn

from csu_fast import ops
from csu_fast.methods.base import Batch, Method

_FIRST_BETA, _LAST_BETA = 2.0, 20.0


def blind_prediction(network: nn.Module, noisy: Tensor) -> Tensor:
    masked = ops.blind2unblind_masks(noisy)
    if torch.is_grad_enabled():
        outputs = network(masked.flatten(0, 1))[0].view_as(masked)
    else:
        outputs = torch.stack([network(one)[0] for one in masked])  # a sixteenth of the memory
    return ops.blind2unblind_gather(outputs)


def _loss(network: nn.Module, batch: Batch, beta_rises_from: float) -> Tensor:
    with torch.no_grad():
        visible = network(batch.noisy)[0]
    rise = ((batch.progress - beta_rises_from) / (1 - beta_rises_from)).clamp_min(0)
    beta = _FIRST_BETA + (_LAST_BETA - _FIRST_BETA) * rise
    prediction = blind_prediction(network, batch.noisy)
    return ops.blind2unblind_loss(prediction, batch.noisy, visible, beta, batch.mask)


def _readout(network: nn.Module, noisy: Tensor) -> Tensor:
    return (blind_prediction(network, noisy) + _LAST_BETA * network(noisy)[0]) / (1 + _LAST_BETA)


BLIND2UNBLIND = Method(
    _loss, ("beta_rises_from",), _readout, network_options={"residual": False}, patch=32, grid=4
)
