"""The student: learn a frozen teacher's result from images that carry each other's noise.

A batch's target is the teacher's result. Its last two samples only give noise, so any batch size
will do. docs/methods.md gives the reasons for the corrections.
"""

import torch
from torch import Tensor, nn

from csu_fast import ops
from csu_fast.methods.base import Batch, Method

UNCERTAINTY_LOSSES = ("none", "squared", "absolute")

_DONORS = 2
# The two losses then pull on the shared layers in a ratio that leaves the image unharmed.
_UNCERTAINTY_WEIGHT = 1e-3


def _receivers(batch: Batch) -> Tensor:
    return torch.arange(len(batch.noisy) - _DONORS, device=batch.noisy.device)


def _printed_loss(network: nn.Module, batch: Batch, uncertainty_loss: str) -> Tensor:
    sample, mask = _receivers(batch), batch.mask[:-_DONORS]
    donors = torch.stack([sample + 2, sample + 1], dim=1)
    inputs, targets = ops.cyclic_shift_pairs(batch.noisy, batch.target, donors=donors)
    prediction, log_variance = network(batch.with_context(inputs))
    if uncertainty_loss == "none":
        return ops.masked_mse(prediction, targets, mask)
    absolute = uncertainty_loss == "absolute"
    return ops.niau_loss(prediction, targets, log_variance, mask=mask, absolute=absolute)


def _corrected_loss(network: nn.Module, batch: Batch, uncertainty_loss: str) -> Tensor:
    sample, mask, denoised = _receivers(batch), batch.mask[:-_DONORS], batch.target[:-_DONORS]
    shifted = (sample + batch.seed[1]) % 2
    # A sample that is its own donor gets its real noisy image back, as every other input should.
    donors = torch.stack([sample.add(shifted, alpha=2), sample + 1], dim=1)
    inputs, targets = ops.cyclic_shift_pairs(batch.noisy, batch.target, batch.scale, donors)

    prediction, log_variance = network(batch.with_context(inputs))
    loss = ops.masked_mse(prediction, denoised, mask)
    if uncertainty_loss == "none":
        return loss
    prediction, lam = prediction.detach(), 2.0
    if batch.error is not None:
        # The truth lies this far off, so θ learns the result's error: from the real inputs.
        gap, lam = prediction - denoised, 1.0
        targets = prediction + batch.error[:-_DONORS].addcmul(gap, gap).sqrt_()
        log_variance = log_variance.where(shifted.view(-1, 1, 1, 1) == 0, log_variance.detach())
    absolute = uncertainty_loss == "absolute"
    uncertainty = ops.niau_loss(prediction, targets, log_variance, lam, mask, absolute=absolute)
    return loss.add(uncertainty, alpha=_UNCERTAINTY_WEIGHT)


FORMS = {
    "paper": Method(_printed_loss, ("uncertainty_loss",), donors=_DONORS),
    "corrected": Method(_corrected_loss, ("uncertainty_loss",), donors=_DONORS),
}
