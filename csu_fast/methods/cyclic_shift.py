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
    prediction, log_variance = network(batch.with_context(inputs))
    if uncertainty_loss == "none":
        return ops.masked_mse(prediction, targets, batch.mask)
    absolute = uncertainty_loss == "absolute"
    return ops.niau_loss(prediction, targets, log_variance, mask=batch.mask, absolute=absolute)


def _corrected_loss(network: nn.Module, batch: Batch, uncertainty_loss: str) -> Tensor:
    count = len(batch.noisy)
    sample = torch.arange(count, device=batch.noisy.device)
    real = sample < count // 2
    # A sample that is its own donor gets its real noisy image back, as half the inputs should.
    donors = torch.stack([sample.where(real, sample + 2), sample + 1], dim=1) % count
    inputs, targets = ops.cyclic_shift_pairs(batch.noisy, batch.target, batch.scale, donors)

    prediction, log_variance = network(batch.with_context(inputs))
    loss = ops.masked_mse(prediction, batch.target, batch.mask)
    if uncertainty_loss == "none":
        return loss
    prediction, mask, lam = prediction.detach(), batch.mask, 2.0
    if batch.error is not None:
        # The truth lies this far off, on real inputs, so θ learns the result's error.
        targets = prediction + batch.error.addcmul(*[prediction - batch.target] * 2).sqrt()
        mask, lam = mask * real.view(-1, 1, 1, 1), 1.0
    absolute = uncertainty_loss == "absolute"
    uncertainty = ops.niau_loss(prediction, targets, log_variance, lam, mask, absolute=absolute)
    return loss.add(uncertainty, alpha=_UNCERTAINTY_WEIGHT)


FORMS = {
    "paper": Method(_printed_loss, ("uncertainty_loss",)),
    "corrected": Method(_corrected_loss, ("uncertainty_loss",)),
}
