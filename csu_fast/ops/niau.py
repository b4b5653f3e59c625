"""The noise-intensity-aware uncertainty (NIAU) loss, fused forward and backward."""

from typing import Any

import torch
from torch import Tensor

from csu_fast.ops.checks import broadcast, check_images, check_tensor, widened
from csu_fast.ops.registry import register

LOG_VARIANCE_LIMIT = 30.0


def niau_loss(
    prediction: Tensor,
    target: Tensor,
    log_variance: Tensor,
    lam: float = 2.0,
    mask: Tensor | None = None,
) -> Tensor:
    """``mean(exp(-θ)·r² + λθ)``, with ``r = prediction - target`` and ``θ = log_variance``.

    At the optimum the variance of r is ``λ·exp(θ)``. θ is clamped to ±30 and the arithmetic is
    float32 or wider whatever the inputs are. First derivatives flow to all three images.

    Args:
        prediction, target: (N, C, H, W).
        log_variance: broadcastable to the images.
        mask: boolean or weights, broadcastable to the images. Makes the mean a weighted one.
            Elements of weight zero may hold NaN. With no weight at all the loss is zero.
    """
    log_variance = broadcast("log_variance", log_variance, prediction)
    if mask is not None:
        mask = broadcast("mask", mask if mask.is_floating_point() else mask.float(), prediction)
    return _forward(prediction, target, log_variance, mask, lam)[0]


def niau_loss_reference(
    prediction: Tensor,
    target: Tensor,
    log_variance: Tensor,
    lam: float = 2.0,
    mask: Tensor | None = None,
) -> Tensor:
    residual = widened(prediction) - widened(target)
    theta = widened(log_variance).clamp(-LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT)
    if mask is None:
        return (torch.exp(-theta) * residual.square() + lam * theta).mean()
    residual, theta = residual.where(mask != 0, 0), theta.where(mask != 0, 0)
    weights = mask.to(residual.dtype).expand_as(residual)
    terms = torch.exp(-theta) * residual.square() + lam * theta
    return (terms * weights).sum() * _reciprocal_or_zero(weights.sum())


def _reciprocal_or_zero(total: Tensor) -> Tensor:
    return total.reciprocal().where(total != 0, 0)


def _forward_reference(
    prediction: Tensor, target: Tensor, log_variance: Tensor, mask: Tensor | None, lam: float
) -> tuple[Tensor, Tensor]:
    loss = niau_loss_reference(prediction, target, log_variance, lam, mask)
    weight = torch.full_like(loss, prediction.numel()) if mask is None else widened(mask).sum()
    return loss, weight


def _backward_reference(
    prediction: Tensor,
    target: Tensor,
    log_variance: Tensor,
    mask: Tensor | None,
    lam: float,
    grad_loss: Tensor,
    weight: Tensor,
) -> tuple[Tensor, Tensor]:
    residual = widened(prediction) - widened(target)
    theta = widened(log_variance).clamp(-LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT)
    share = grad_loss * _reciprocal_or_zero(weight) * (1 if mask is None else widened(mask))
    pull = torch.exp(-theta) * residual
    return (
        (2 * pull * share).where(share != 0, 0),
        ((lam - pull * residual) * share).where((share != 0) & (theta == log_variance), 0),
    )


def _allocate_forward(
    prediction: Tensor, target: Tensor, log_variance: Tensor, mask: Tensor | None, lam: float
) -> tuple[Tensor, Tensor]:
    check_images(prediction=prediction, target=target, log_variance=log_variance, mask=mask)
    if prediction.numel() == 0:
        raise ValueError("prediction is empty, so it has no mean")
    dtype = torch.promote_types(prediction.dtype, torch.float32)
    return prediction.new_empty((), dtype=dtype), prediction.new_empty((), dtype=dtype)


def _allocate_backward(
    prediction: Tensor,
    target: Tensor,
    log_variance: Tensor,
    mask: Tensor | None,
    lam: float,
    grad_loss: Tensor,
    weight: Tensor,
) -> tuple[Tensor, Tensor]:
    check_images(prediction=prediction, target=target, log_variance=log_variance, mask=mask)
    for name, scalar in ("grad_loss", grad_loss), ("weight", weight):
        check_tensor(name, scalar, (), prediction.device, (torch.float32, torch.float64))
    # The target's gradient is the negative of the prediction's, so it must suit both.
    dtype = torch.promote_types(prediction.dtype, target.dtype)
    return (
        torch.empty_like(prediction, dtype=dtype),
        torch.empty_like(prediction, dtype=log_variance.dtype),
    )


_OPERANDS = "Tensor prediction, Tensor target, Tensor log_variance, Tensor? mask, float lam"
_forward = register(
    f"niau_loss_forward({_OPERANDS}) -> (Tensor loss, Tensor weight)",
    allocate=_allocate_forward,
    reference=_forward_reference,
    scratch=lambda prediction: prediction.new_empty((1024, 2), dtype=torch.float64),
    differentiable=True,
)
_backward = register(
    f"niau_loss_backward({_OPERANDS}, Tensor grad_loss, Tensor weight) -> (Tensor, Tensor)",
    allocate=_allocate_backward,
    reference=_backward_reference,
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    *images, ctx.lam = inputs
    ctx.save_for_backward(*images, output[1])
    ctx.mark_non_differentiable(output[1])


def _differentiate(ctx: Any, grad_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise RuntimeError("niau_loss has no second derivative; use niau_loss_reference")
    *images, weight = ctx.saved_tensors
    grad_prediction, grad_log_variance = _backward(*images, ctx.lam, grad_loss, weight)
    grad_target = -grad_prediction if ctx.needs_input_grad[1] else None
    return grad_prediction, grad_target, grad_log_variance, None, None


torch.library.register_autograd(_forward, _differentiate, setup_context=_save)
