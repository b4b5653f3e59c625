"""Ways to combine several passes of one denoiser."""

from collections.abc import Callable

import torch
from torch import Tensor

from csu_fast import ops

Pass = Callable[[Tensor], Tensor]


def _single_pass(denoise: Pass, images: Tensor) -> Tensor:
    return denoise(images)


def _mean_of_flips(denoise: Pass, images: Tensor) -> Tensor:
    # A mode at a time, so that it needs the memory of one pass.
    stacks = (torch.stack([*map(denoise, modes)]) for modes in ops.dihedral_transforms(images))
    return ops.dihedral_mean(*stacks)


ENSEMBLES = {"none": _single_pass, "flips": _mean_of_flips}
