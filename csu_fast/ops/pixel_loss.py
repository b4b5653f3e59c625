"""What the losses share: a weighted mean of a term for each element, fused forward and backward."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from csu_fast.ops.checks import (
    IMAGE_DTYPES,
    broadcast,
    check_images,
    check_tensor,
    free_to_change,
    widened,
)
from csu_fast.ops.registry import refuse_second_derivative, register

# Of the residual, the operands u and v, and λ.
Term = Callable[..., Tensor]
Slopes = Callable[..., tuple[Tensor, Tensor | None]]  # along r, and along u

_OPERANDS = (
    "Tensor prediction, Tensor target, Tensor? u, Tensor? v, Tensor? mask, float lam,"
    " Tensor? scheduled"
)


def _reciprocal_or_zero(total: Tensor) -> Tensor:
    return total.reciprocal().where(total != 0, 0)


def mean_of(
    term: Term, prediction: Tensor, target: Tensor, u: Any, v: Any, mask: Any, lam: Any
) -> Tensor:
    """The reference of every loss."""
    operands = [x if x is None else widened(x) for x in (widened(prediction) - target, u, v)]
    if mask is None:
        return term(*operands, lam).mean()
    operands = [x if x is None else x.where(mask != 0, 0) for x in operands]
    weights = mask.to(torch.promote_types(prediction.dtype, torch.float32)).expand_as(prediction)
    return (term(*operands, lam) * weights).sum() * _reciprocal_or_zero(weights.sum())


def define_loss(
    name: str, rule: int, term: Term, slopes: Slopes, names: tuple[str, ...], learns_u: bool = False
) -> Callable[..., Tensor]:
    """Registers a loss and its backward. Returns loss(prediction, target, u, v, mask, λ).

    Args:
        rule: its number in C++'s `Loss`.
        names: what users call λ, and then those of u and v that it takes.
    """

    def check(
        prediction: Tensor, target: Tensor, u: Any, v: Any, mask: Any, _: float, scheduled: Any
    ) -> None:
        given = dict(zip(names[1:], (u, v), strict=False))
        check_images(prediction=prediction, target=target, **given)
        if (u is not None, v is not None) != (len(given) > 0, len(given) > 1):
            raise ValueError(f"{name} takes {len(given)} more images than prediction and target")
        if mask is not None:
            check_tensor(
                "mask", mask, prediction.shape, prediction.device, (torch.bool, *IMAGE_DTYPES)
            )
        if scheduled is not None:
            check_tensor(names[0], scheduled, (), prediction.device, IMAGE_DTYPES)
        if prediction.numel() == 0:
            raise ValueError("prediction is empty, so it has no mean")

    def allocate(prediction: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        check(prediction, *rest)
        dtype = torch.promote_types(prediction.dtype, torch.float32)
        return prediction.new_empty((), dtype=dtype), prediction.new_empty((), dtype=dtype)

    def reference(
        prediction: Tensor, target: Tensor, u: Any, v: Any, mask: Any, lam: float, scheduled: Any
    ) -> Any:
        loss = mean_of(
            term, prediction, target, u, v, mask, lam if scheduled is None else scheduled
        )
        return loss, torch.full_like(loss, prediction.numel()) if mask is None else widened(
            mask
        ).sum()

    def launch(kernels: Any, context: Any, prediction: Tensor, *rest: Any) -> None:
        partial_sums = prediction.new_empty((1024, 2), dtype=torch.float64)
        kernels.pixel_loss(context, rule, prediction, *rest, partial_sums)

    def allocate_backward(
        prediction: Tensor, target: Tensor, u: Any, *rest: Any
    ) -> tuple[Tensor, ...]:
        check(prediction, target, u, *rest[:-2])
        for label, scalar in zip(("grad_loss", "weight"), rest[-2:], strict=True):
            check_tensor(label, scalar, (), prediction.device, (torch.float32, torch.float64))
        # The target's gradient is the negative of the prediction's, so it must suit both.
        dtypes = [torch.promote_types(prediction.dtype, target.dtype)] + (
            [u.dtype] if learns_u else []
        )
        return tuple([torch.empty_like(prediction, dtype=dtype) for dtype in dtypes])

    def backward_reference(prediction: Tensor, target: Tensor, u: Any, v: Any, *rest: Any) -> Any:
        mask, lam, scheduled, grad_loss, weight = rest
        share = grad_loss * _reciprocal_or_zero(weight) * (1 if mask is None else widened(mask))
        operands = (x if x is None else widened(x) for x in (widened(prediction) - target, u, v))
        found = slopes(*operands, lam if scheduled is None else scheduled)
        gradients = [(slope * share).where(share != 0, 0) for slope in found if slope is not None]
        return gradients if learns_u else gradients[0]

    backward_op = register(
        f"{name}_backward({_OPERANDS}, Tensor grad_loss, Tensor weight)"
        f" -> {'(Tensor, Tensor)' if learns_u else 'Tensor'}",
        allocate=allocate_backward,
        reference=backward_reference,
        launch=lambda kernels, context, *rest: kernels.pixel_loss_backward(
            context, rule, *rest, *[None] * (not learns_u)
        ),
    )

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        *images, ctx.lam, scheduled = inputs
        ctx.save_for_backward(*images, scheduled, output[1])
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)

    def backward(ctx: Any, grad_loss: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
        if grad_loss is None:
            return (None,) * 7
        refuse_second_derivative(name.replace("_absolute", ""))
        *images, scheduled, weight = ctx.saved_tensors
        found = backward_op(*images, ctx.lam, scheduled, grad_loss, weight)
        grad_prediction, grad_u = found if learns_u else (found, None)
        grad_target = -grad_prediction if ctx.needs_input_grad[1] else None
        return grad_prediction, grad_target, grad_u, None, None, None, None

    op = register(
        f"{name}({_OPERANDS}) -> (Tensor loss, Tensor weight)",
        allocate=allocate,
        reference=reference,
        launch=launch,
        save=save,
        backward=backward,
    )

    def loss(
        prediction: Tensor, target: Tensor, u: Any, v: Any, mask: Any, lam: float | Tensor
    ) -> Tensor:
        if mask is not None:
            usable = mask.is_floating_point() or mask.dtype is torch.bool
            mask = broadcast("mask", mask.detach() if usable else mask.float(), prediction)
        lam = free_to_change(lam, prediction)
        scalars = (0.0, lam.detach()) if isinstance(lam, Tensor) else (lam, None)
        return op(prediction, target, u, v, mask, *scalars)[0]

    return loss
