"""Ways to combine several passes of one denoiser."""

from collections.abc import Callable

import torch
from torch import Tensor

Denoiser = Callable[[Tensor], Tensor]


def _single_pass(denoiser: Denoiser, images: Tensor) -> Tensor:
    return denoiser(images)


def _mean_of_flips(denoiser: Denoiser, images: Tensor) -> Tensor:
    total = torch.zeros_like(images)
    for source, target in (images, total), (images.mT, total.mT):
        for dims in (), (2,), (3,), (2, 3):
            target += denoiser(source.flip(dims)).flip(dims)
    return total / 8


ENSEMBLES = {"none": _single_pass, "flips": _mean_of_flips}
