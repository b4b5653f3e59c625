"""Ways to combine several passes of one denoiser."""

from collections.abc import Callable

import torch
from torch import Tensor

from csu_fast import ops
from csu_fast.ops.dihedral import UPRIGHT_FLIPS

Pass = Callable[[Tensor], Tensor]


def _single_pass(denoise: Pass, images: Tensor, upright: bool) -> Tensor:
    return denoise(images)


def _mean_of_flips(denoise: Pass, images: Tensor, upright: bool) -> Tensor:
    """With `upright`, for noise that has a direction, only the 4 that keep rows as rows."""
    # A mode at a time, so that it needs the memory of one pass.
    if upright:
        return torch.stack([denoise(images.flip(d)).flip(d) for d in UPRIGHT_FLIPS]).mean(0)
    stacks = (torch.stack([*map(denoise, modes)]) for modes in ops.dihedral_transforms(images))
    return ops.dihedral_mean(*stacks)


ENSEMBLES = {"none": _single_pass, "flips": _mean_of_flips}
