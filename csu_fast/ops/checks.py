"""Argument checks. Every message names the argument."""

import torch
from torch import Tensor

IMAGE_DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def check_images(**tensors: Tensor | None) -> None:
    """All are floating (N, C, H, W) batches with the shape and device of the first."""
    _check_alike(tensors, 4, "(N, C, H, W)")


def check_stacks(count: int | None = None, /, **tensors: Tensor | None) -> None:
    """Likewise, for `count` batches stacked along a first axis."""
    lead = _check_alike(tensors, 5, f"({count or 'branches'}, N, C, H, W)")
    if lead.shape[0] == 0 or count not in (None, lead.shape[0]):
        name = next(iter(tensors))
        raise ValueError(f"{name} must stack {count or 'some'} batches, not {lead.shape[0]}")


def _check_alike(tensors: dict[str, Tensor | None], ndim: int, form: str) -> Tensor:
    lead_name, lead = next(iter(tensors.items()))
    assert lead is not None
    shape, device = lead.shape, lead.device
    if len(shape) != ndim:
        raise ValueError(f"{lead_name} must have shape {form}, not {tuple(shape)}")
    for name, tensor in tensors.items():
        if tensor is not None:
            check_tensor(name, tensor, shape, device, IMAGE_DTYPES)
    return lead


def check_tensor(
    name: str,
    tensor: Tensor,
    shape: tuple[int, ...],
    device: torch.device,
    dtypes: tuple[torch.dtype, ...] = (torch.int64,),
) -> None:
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {tuple(shape)}, not {tuple(tensor.shape)}")
    if tensor.device != device:
        raise ValueError(f"{name} must be on {device}, not {tensor.device}")


def broadcast(name: str, tensor: Tensor, like: Tensor, ndim: int = 4) -> Tensor:
    """`tensor` expanded to the shape of `like`, without a copy."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if tensor.shape == like.shape or like.ndim != ndim:  # if `like` is at fault, the op says so
        return tensor
    # With fewer axes, (N, H, W) would be taken for (C, H, W) whenever N equals C.
    if tensor.ndim not in (0, ndim):
        raise ValueError(f"{name} must have all {ndim} axes or none, not {tuple(tensor.shape)}")
    if any(own not in (1, full) for own, full in zip(tensor.shape, like.shape, strict=False)):
        raise ValueError(
            f"{name} of shape {tuple(tensor.shape)} does not broadcast to {tuple(like.shape)}"
        )
    return tensor.expand_as(like)


def free_to_change(number: float | Tensor, like: Tensor) -> float | Tensor:
    """torch.compile would compile again for each value of a float that an op takes."""
    if isinstance(number, Tensor) or not torch.compiler.is_compiling():
        return number
    return like.new_ones((), dtype=torch.promote_types(like.dtype, torch.float32)) * number


def check_seed(seed: Tensor, images: Tensor) -> None:
    check_tensor("seed", seed, (2,), images.device)


def widened(tensor: Tensor) -> Tensor:
    """References compute in float32 or wider, as the kernels do."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
