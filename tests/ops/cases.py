"""One entry per way of calling an op. The contract tests run them all."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from csu_fast import ops
from csu_fast.ops.cyclic_shift import cyclic_shift_pairs_reference
from csu_fast.ops.niau import niau_loss_reference
from csu_fast.ops.patches import sample_patches_reference


@dataclass(frozen=True)
class Case:
    op: Callable
    reference: Callable
    # Takes a function that makes a random image batch. Returns the positional arguments.
    arguments: Callable
    differentiable: tuple[int, ...] = ()
    options: Callable = lambda image: {}


def _donors(image):
    batch = len(image())
    return torch.randint(batch, (batch - 1, 2)).to(image().device)


def _patch_arguments(image):
    images = image()
    return (
        images,
        9,
        (min(images.shape[2:]) + 1) // 2,
        torch.tensor([5, 2**32 - 3]).to(images.device),
    )


def _extents(image):
    batch, _, height, width = image().shape
    extents = torch.randint(-2, max(height, width) + 3, (batch, 2))
    return {"extents": extents.to(image().device), "transpose": False}


_SHIFT = ops.cyclic_shift_pairs, cyclic_shift_pairs_reference
_NIAU = ops.niau_loss, niau_loss_reference
_PATCHES = ops.sample_patches, sample_patches_reference

CASES = {
    "cyclic_shift": Case(*_SHIFT, lambda image: (image(), image())),
    "cyclic_shift_scaled": Case(*_SHIFT, lambda image: (image(), image(), image().abs() + 0.5)),
    "cyclic_shift_donors": Case(
        *_SHIFT, lambda image: (image(), image(), image()[:, :, :1, :1].abs() + 0.5, _donors(image))
    ),
    "niau": Case(*_NIAU, lambda image: (image(), image(), image(), 2.0), (0, 1, 2)),
    "niau_masked": Case(
        *_NIAU, lambda image: (image(), image(), image(), 1.0, image()[:, :1] > -0.5), (0, 1, 2)
    ),
    "patches": Case(*_PATCHES, _patch_arguments),
    "patches_in_extents": Case(*_PATCHES, _patch_arguments, options=_extents),
}
