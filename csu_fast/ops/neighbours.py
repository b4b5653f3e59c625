"""Neighbor2Neighbor's sub-sampling."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast.ops.checks import check_images, check_seed
from csu_fast.ops.philox import sample_draws, seed_tensor
from csu_fast.ops.registry import register

# The pairs (0,1) (0,2) (1,3) (2,3) (1,0) (2,0) (3,1) (3,2), a hex digit each, lowest first.
_CORNERS = 0x33212100, 0x21003321


def neighbour_subsample(images: Tensor, seed: int | Tensor) -> tuple[Tensor, Tensor]:
    """Two half-size images, from a random pair of adjacent pixels in each 2×2 cell.

    Channels share the draw, and the same `seed` repeats it on any tensor of the same height and
    width. An odd last row or column is dropped. See `sample_patches` for seeds.
    """
    return _forward(images, seed_tensor(seed, images.device))


def _corners(seed: Tensor, count: int, height: int, width: int) -> list[Tensor]:
    """For each half, which pixel of each cell it takes: (N, 1, 1, height, width)."""
    samples, draws, nibbles = (
        torch.arange(n, device=seed.device) for n in (count, (height * width + 31) // 32, 8)
    )
    words = torch.stack(sample_draws(seed, samples[:, None], draws), dim=-1)
    pairs = ((words[..., None] >> 4 * nibbles) & 7).flatten(1)[:, : height * width]
    return [((table >> 4 * pairs) & 3).view(count, 1, 1, height, width) for table in _CORNERS]


def neighbour_subsample_reference(images: Tensor, seed: int | Tensor) -> tuple[Tensor, Tensor]:
    count, channels, height, width = images.shape
    height, width = height // 2, width // 2
    cells = images[:, :, : 2 * height, : 2 * width].reshape(count, channels, height, 2, width, 2)
    cells = cells.permute(0, 1, 3, 5, 2, 4).flatten(2, 3)
    first, second = (
        cells.gather(2, corner.expand(-1, channels, -1, -1, -1))[:, :, 0]
        for corner in _corners(seed_tensor(seed, images.device), count, height, width)
    )
    return first, second


def _backward_reference(
    first: Tensor, second: Tensor, seed: Tensor, height: int, width: int
) -> Tensor:
    count, channels, rows, columns = first.shape
    cells = first.new_zeros(count, channels, 4, rows, columns)
    for half, corner in zip((first, second), _corners(seed, count, rows, columns), strict=True):
        cells.scatter_(2, corner.expand(-1, channels, -1, -1, -1), half[:, :, None].to(cells))
    cells = cells.unflatten(2, (2, 2)).permute(0, 1, 4, 2, 5, 3)
    return F.pad(
        cells.reshape(count, channels, 2 * rows, 2 * columns), (0, width % 2, 0, height % 2)
    )


def _allocate(images: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:
    check_images(images=images)
    check_seed(seed, images)
    count, channels, height, width = images.shape
    first = images.new_empty((count, channels, height // 2, width // 2))
    return first, torch.empty_like(first)


def _allocate_backward(
    first: Tensor, second: Tensor, seed: Tensor, height: int, width: int
) -> tuple[Tensor]:
    check_images(first=first, second=second)
    check_seed(seed, first)
    if first.shape[2:] != (height // 2, width // 2):
        raise ValueError(f"first must be half of {height}×{width}, not {tuple(first.shape)}")
    make = first.new_zeros if height % 2 or width % 2 else first.new_empty
    return (make((*first.shape[:2], height, width)),)


def _save(ctx: Any, inputs: tuple[Tensor, Tensor], output: Any) -> None:
    ctx.sides = inputs[0].shape[2:]
    ctx.save_for_backward(inputs[1])


def _save_seed(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(inputs[2])


_backward = register(
    "neighbour_subsample_backward(Tensor first, Tensor second, Tensor seed, SymInt height,"
    " SymInt width) -> Tensor",
    allocate=_allocate_backward,
    reference=_backward_reference,
    launch=lambda kernels, context, first, second, seed, _, __, images: (
        kernels.neighbour_subsample_backward(context, first, second, seed, images)
    ),
    save=_save_seed,
    backward=lambda ctx, gradient: (*_forward(gradient, *ctx.saved_tensors), None, None, None),
)
_forward: Any = register(
    "neighbour_subsample(Tensor images, Tensor seed) -> (Tensor, Tensor)",
    allocate=_allocate,
    reference=neighbour_subsample_reference,
    save=_save,
    backward=lambda ctx, *halves: (_backward(*halves, *ctx.saved_tensors, *ctx.sides), None),
)
