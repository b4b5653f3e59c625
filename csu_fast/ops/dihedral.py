"""The 8 flips and rotations, numbered as in the ensemble-fusion paper.

Modes 0, 2, 4 and 6 are upright: as it is, upside down, mirrored, and both. Modes 1, 3, 5 and 7
are turned: transposed, 90° clockwise, 90° counter-clockwise, and anti-transposed. They come as two
stacks, because the turned ones have another shape unless the image is square.
"""

from typing import Any

import torch
from torch import Tensor

from csu_fast.ops.checks import IMAGE_DTYPES, check_images, check_stacks, check_tensor, widened
from csu_fast.ops.registry import register

UPRIGHT_FLIPS = (), (-2,), (-1,), (-2, -1)
TURNED_FLIPS = (), (-1,), (-2,), (-2, -1)  # after transposing


def dihedral_transforms(images: Tensor) -> tuple[Tensor, Tensor]:
    """The upright modes as (4, N, C, H, W), and the turned ones as (4, N, C, W, H)."""
    return _transforms(images, 1.0)


def dihedral_mean(upright: Tensor, turned: Tensor) -> Tensor:
    """Undoes each of `dihedral_transforms` and takes the mean of the eight."""
    return _sum(upright, turned, 1 / 8)


def dihedral_transforms_reference(images: Tensor) -> tuple[Tensor, Tensor]:
    wide = widened(images)
    upright = torch.stack([wide.flip(dims) for dims in UPRIGHT_FLIPS])
    turned = torch.stack([wide.mT.flip(dims) for dims in TURNED_FLIPS])
    return upright.to(images.dtype), turned.to(images.dtype)


def _sum_reference(upright: Tensor, turned: Tensor, scale: float) -> Tensor:
    straight, transposed = (
        sum(widened(image).flip(dims) for image, dims in zip(stack, flips, strict=True))
        for stack, flips in ((upright, UPRIGHT_FLIPS), (turned, TURNED_FLIPS))
    )
    return ((straight + transposed.mT) * scale).to(torch.result_type(upright, turned))  # type: ignore[union-attr]


def dihedral_mean_reference(upright: Tensor, turned: Tensor) -> Tensor:
    return _sum_reference(upright, turned, 1 / 8)


def _allocate_transforms(images: Tensor, _: float) -> tuple[Tensor, Tensor]:
    check_images(images=images)
    count, channels, height, width = images.shape
    return images.new_empty((4, *images.shape)), images.new_empty(
        (4, count, channels, width, height)
    )


def _allocate_sum(upright: Tensor, turned: Tensor, _: float) -> tuple[Tensor]:
    check_stacks(4, upright=upright)
    *rest, height, width = upright.shape
    check_tensor("turned", turned, (*rest, width, height), upright.device, IMAGE_DTYPES)
    dtype = torch.promote_types(upright.dtype, turned.dtype)
    return (upright.new_empty(upright.shape[1:], dtype=dtype),)


def _save_scale(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.scale = inputs[-1]


# Each is the other's adjoint.
_transforms = register(
    "dihedral_transforms(Tensor images, float scale) -> (Tensor, Tensor)",
    allocate=_allocate_transforms,
    reference=lambda images, scale: dihedral_transforms_reference(images * scale),
    save=_save_scale,
    backward=lambda ctx, upright, turned: (_sum(upright, turned, ctx.scale), None),
)
_sum: Any = register(
    "dihedral_sum(Tensor upright, Tensor turned, float scale) -> Tensor",
    allocate=_allocate_sum,
    reference=_sum_reference,
    save=_save_scale,
    backward=lambda ctx, gradient: (*_transforms(gradient, ctx.scale), None),
)
