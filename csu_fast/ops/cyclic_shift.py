"""Noise extraction fused with Cyclic Shift pair generation."""

import torch
from torch import Tensor

from csu_fast.ops.checks import broadcast, check_images, check_tensor, widened
from csu_fast.ops.registry import register


def cyclic_shift_pairs(
    noisy: Tensor,
    denoised: Tensor,
    scale: Tensor | None = None,
    donors: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Two differently noisy copies of each denoised image: ``(inputs, targets)``.

    With residuals ``n = noisy - denoised``, ``inputs[i] = denoised[i] + n[i + 2]`` and
    ``targets[i] = denoised[i] + n[i + 1]``, indices modulo the batch. No gradient flows back:
    the teacher is frozen.

    Args:
        noisy, denoised: (N, C, H, W).
        scale: the noise's standard deviation, broadcastable to the images. A residual is divided
            by its donor's and multiplied by its receiver's, as signal-dependent noise requires.
        donors: int64 (M, 2), M ≤ N. The samples whose residuals go to input i and target i. Only
            the first M samples receive, so the rest can be a pool of residuals.
    """
    if scale is not None:
        scale = broadcast("scale", scale, noisy).detach()
    return _op(noisy.detach(), denoised.detach(), scale, donors)


def cyclic_shift_pairs_reference(
    noisy: Tensor,
    denoised: Tensor,
    scale: Tensor | None = None,
    donors: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    receivers = len(noisy if donors is None else donors)
    residual = widened(noisy) - widened(denoised)
    if scale is not None:
        residual = torch.where(scale > 0, residual / scale, 0)

    def with_noise_of(side: int) -> Tensor:
        if donors is None:
            moved = residual.roll(side - 2, 0)
        else:
            moved = residual.index_select(0, donors[:, side])
        if scale is not None:
            moved = moved * scale[:receivers]
        return (denoised[:receivers] + moved).to(torch.result_type(noisy, denoised))

    return with_noise_of(0), with_noise_of(1)


def _allocate(
    noisy: Tensor, denoised: Tensor, scale: Tensor | None, donors: Tensor | None
) -> tuple[Tensor, Tensor]:
    check_images(noisy=noisy, denoised=denoised, scale=scale)
    batch = noisy.shape[0]
    if donors is not None:
        receivers = min(donors.shape[0], batch) if donors.ndim else batch
        check_tensor("donors", donors, (receivers, 2), noisy.device)
        noisy = noisy[:receivers]
    elif batch < 3:
        raise ValueError(
            f"noisy must hold at least 3 samples, not {batch}, or a sample gets its own noise back"
        )
    inputs = torch.empty_like(noisy, dtype=torch.promote_types(noisy.dtype, denoised.dtype))
    return inputs, torch.empty_like(inputs)


_op = register(
    "cyclic_shift_pairs(Tensor noisy, Tensor denoised, Tensor? scale, Tensor? donors)"
    " -> (Tensor, Tensor)",
    allocate=_allocate,
    reference=cyclic_shift_pairs_reference,
)
