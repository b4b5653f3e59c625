"""The student: learn a frozen teacher's result from images that carry each other's noise."""

import torch
from torch import Tensor, nn

from csu_fast import ops

# The two losses then pull on the shared layers in a ratio that leaves the image unharmed.
_UNCERTAINTY_WEIGHT = 1e-3


def cyclic_shift_loss(network: nn.Module, batch: Tensor) -> Tensor:
    """The batch has three layers: noisy, the teacher's result, and the noise's scale.

    docs/method.md gives the reasons for the departures from the paper.
    """
    noisy, denoised, scale = batch[:, :-1].chunk(3, dim=1)
    mask = batch[:, -1:]
    count = len(batch)
    sample = torch.arange(count, device=batch.device)
    # A sample that is its own donor gets its real noisy image back, as half the inputs should.
    input_donors = torch.where(sample < count // 2, sample, (sample + 2) % count)
    donors = torch.stack([input_donors, (sample + 1) % count], dim=1)
    inputs, targets = ops.cyclic_shift_pairs(noisy, denoised, scale, donors)

    prediction, log_variance = network(inputs)
    squared_error = ops.masked_mse(prediction, denoised, mask)
    uncertainty = ops.niau_loss(prediction.detach(), targets, log_variance, mask=mask)
    return squared_error + _UNCERTAINTY_WEIGHT * uncertainty
