"""The attention step of ensemble fusion."""

from typing import Any

import torch
from torch import Tensor

from csu_fast.ops.checks import IMAGE_DTYPES, broadcast, check_stacks, check_tensor, widened
from csu_fast.ops.registry import refuse_second_derivative, register


def softmax_weighted_sum(branches: Tensor, logits: Tensor) -> Tensor:
    """``(logits.softmax(0) * branches).sum(0)``, for (branches, N, C, H, W).

    `logits` broadcasts to the branches. First derivatives flow to both.
    """
    return _forward(branches, broadcast("logits", logits, branches, ndim=5))


def softmax_weighted_sum_reference(branches: Tensor, logits: Tensor) -> Tensor:
    return (widened(logits).softmax(0) * branches).sum(0).to(branches.dtype)


def _backward_reference(
    branches: Tensor, logits: Tensor, gradient: Tensor
) -> tuple[Tensor, Tensor]:
    weights = widened(logits).softmax(0)
    shares = weights * gradient
    return shares, shares * (branches - (weights * branches).sum(0))


def _allocate(branches: Tensor, logits: Tensor) -> tuple[Tensor]:
    check_stacks(branches=branches, logits=logits)
    return (branches.new_empty(branches.shape[1:]),)


def _allocate_backward(branches: Tensor, logits: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    check_stacks(branches=branches, logits=logits)
    check_tensor("gradient", gradient, branches.shape[1:], branches.device, IMAGE_DTYPES)
    return torch.empty_like(branches), torch.empty_like(branches, dtype=logits.dtype)


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
    refuse_second_derivative("softmax_weighted_sum")
    return _backward(*ctx.saved_tensors, gradient)


_backward = register(
    "softmax_weighted_sum_backward(Tensor branches, Tensor logits, Tensor gradient)"
    " -> (Tensor, Tensor)",
    allocate=_allocate_backward,
    reference=_backward_reference,
)
_forward = register(
    "softmax_weighted_sum(Tensor branches, Tensor logits) -> Tensor",
    allocate=_allocate,
    reference=softmax_weighted_sum_reference,
    save=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    backward=_differentiate,
)
