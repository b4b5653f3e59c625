"""The student: learn a frozen teacher's result from images that carry each other's noise.

A batch's target is the teacher's result. docs/methods.md gives the reasons for the corrections.
"""

import torch
from torch import Tensor, nn

from csu_fast import ops
from csu_fast.methods.base import Batch, Method

UNCERTAINTY_LOSSES = ("none", "squared", "absolute")

# The two losses then pull on the shared layers in a ratio that leaves the image unharmed.
_UNCERTAINTY_WEIGHT = 1e-3


def _printed_loss(network: nn.Module, batch: Batch, uncertainty_loss: str) -> Tensor:
    inputs, targets = ops.cyclic_shift_pairs(batch.noisy, batch.target)
    prediction, log_variance = network(inputs)
    if uncertainty_loss == "none":
        return ops.masked_mse(prediction, targets, batch.mask)
    absolute = uncertainty_loss == "absolute"
    return ops.niau_loss(prediction, targets, log_variance, mask=batch.mask, absolute=absolute)


def _corrected_loss(network: nn.Module, batch: Batch, uncertainty_loss: str) -> Tensor:
    count = len(batch.noisy)
    sample = torch.arange(count, device=batch.noisy.device)
    # A sample that is its own donor gets its real noisy image back, as half the inputs should.
    input_donors = torch.where(sample < count // 2, sample, (sample + 2) % count)
    donors = torch.stack([input_donors, (sample + 1) % count], dim=1)
    inputs, targets = ops.cyclic_shift_pairs(batch.noisy, batch.target, batch.scale, donors)

    prediction, log_variance = network(inputs)
    loss = ops.masked_mse(prediction, batch.target, batch.mask)
    if uncertainty_loss == "none":
        return loss
    absolute = uncertainty_loss == "absolute"
    uncertainty = ops.niau_loss(
        prediction.detach(), targets, log_variance, mask=batch.mask, absolute=absolute
    )
    return loss.add(uncertainty, alpha=_UNCERTAINTY_WEIGHT)


FORMS = {
    "paper": Method(_printed_loss, ("uncertainty_loss",)),
    "corrected": Method(_corrected_loss, ("uncertainty_loss",)),
}
