"""Blind2Unblind's 16 masks. Mask j hides row j // 4 and column j % 4 of every 4×4 cell."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast.ops.checks import check_images, check_stacks, widened
from csu_fast.ops.registry import register

MASKS = 16


def blind2unblind_masks(images: Tensor) -> Tensor:
    """(16, N, C, H, W). A hidden pixel becomes a weighted mean of its eight neighbours.

    As in the paper's code, pixels beyond the edge count as zero. No gradient flows back.
    """
    return _masks(images.detach())


def blind2unblind_gather(outputs: Tensor) -> Tensor:
    """From (16, N, C, H, W), takes each pixel from the copy in which it was hidden."""
    return _gather(outputs)


def _hidden(like: Tensor) -> Tensor:
    rows, columns, masks = (torch.arange(n, device=like.device) for n in (*like.shape[-2:], MASKS))
    return rows[:, None] % 4 * 4 + columns % 4 == masks.view(-1, 1, 1, 1, 1)


def blind2unblind_masks_reference(images: Tensor) -> Tensor:
    padded = F.pad(widened(images), (1, 1, 1, 1))
    rows = padded[:, :, :-2] + padded[:, :, 2:]
    sides = rows[..., 1:-1] + padded[:, :, 1:-1, :-2] + padded[:, :, 1:-1, 2:]
    fills = (2 * sides + rows[..., :-2] + rows[..., 2:]) / 12
    return torch.where(_hidden(images), fills.to(images.dtype), images)


def blind2unblind_gather_reference(outputs: Tensor) -> Tensor:
    return outputs.where(_hidden(outputs), 0).sum(0)


def _allocate_stack(images: Tensor) -> tuple[Tensor]:
    check_images(images=images)
    return (images.new_empty((MASKS, *images.shape)),)


def _allocate_gathered(outputs: Tensor) -> tuple[Tensor]:
    check_stacks(MASKS, outputs=outputs)
    return (outputs.new_empty(outputs.shape[1:]),)


_masks = register(
    "blind2unblind_masks(Tensor images) -> Tensor",
    allocate=_allocate_stack,
    reference=blind2unblind_masks_reference,
)
_scatter = register(
    "blind2unblind_scatter(Tensor images) -> Tensor",
    allocate=_allocate_stack,
    reference=lambda images: images.where(_hidden(images), 0),
    backward=lambda _, gradient: _gather(gradient),
)
_gather: Any = register(
    "blind2unblind_gather(Tensor outputs) -> Tensor",
    allocate=_allocate_gathered,
    reference=blind2unblind_gather_reference,
    backward=lambda _, gradient: _scatter(gradient),
)
