"""Ways to combine several passes of one denoiser."""

import math

import torch
from torch import Tensor

from csu_fast import ops
from csu_fast.engine import accelerate
from csu_fast.inference.branches import OPINION_REACH, by_mode, each, second_opinion
from csu_fast.inference.denoiser import Denoiser
from csu_fast.networks import Network
from csu_fast.networks.base import WHOLE_IMAGE
from csu_fast.networks.fusion import BRANCHES, AttentionFusion
from csu_fast.ops.dihedral import UPRIGHT_FLIPS

# The plain means that take in the DCT masks, with the report's names for their branches.
_MASKED = {"masks": "fm", "joint": "joint"}
ENSEMBLES = "none", "flips", "fusion", *_MASKED


class Ensemble:
    """Maps normalised images as `denoiser` does, and has the same attributes for tiling.

    In its methods, `upright` is for noise that has a direction: rows then stay rows.

    Args:
        fusion: the network that merges the branches, for the ensemble "fusion".
        teacher: a further branch for a `Blend`.
        clips: whether the images lie on [0, 1].
    """

    def __init__(
        self,
        denoiser: Denoiser,
        name: str = "none",
        fusion: Network | None = None,
        teacher: Denoiser | None = None,
        clips: bool = False,
    ) -> None:
        self.denoiser, self.name, self.teacher, self.clips = denoiser, name, teacher, clips
        self.fusion = None if fusion is None else accelerate(fusion, precision=denoiser.precision)
        self.channels = denoiser.channels
        self.context, self.keeps_mean = denoiser.context, denoiser.keeps_mean
        parts = [part for part in (denoiser, teacher, fusion) if part is not None]
        self.alignment = math.lcm(*(part.alignment for part in parts))
        reach = (fusion.halo if fusion else 0) + (OPINION_REACH if teacher else 0)
        self.halo = min(max(part.halo for part in parts) + reach, WHOLE_IMAGE)
        if name in _MASKED:
            self.halo = WHOLE_IMAGE
        results = 0 if name == "none" else 160 * denoiser.channels * (1 + denoiser.context)
        self.bytes_per_pixel = max(part.bytes_per_pixel for part in parts) + results

    @torch.no_grad()
    def __call__(self, images: Tensor, upright: bool = False) -> Tensor:
        if self.name == "none":
            return self.denoiser(images)
        if self.name == "flips" and not upright:
            return ops.dihedral_mean(
                *(each(self.denoiser, x) for x in ops.dihedral_transforms(images))
            )
        if self.fusion is None:
            return self.branches(images, upright).mean(0)
        return self.fusion(self.fusion_input(images, upright))[0]

    def spread(self, images: Tensor, upright: bool = False) -> Tensor:
        """The standard deviation of the branches' results."""
        return self.branches(images, upright).std(0, correction=0)

    def fusion_input(self, images: Tensor, upright: bool = False) -> Tensor:
        return self.branches(images, upright).transpose(0, 1).flatten(1, 2)

    def branches(self, images: Tensor, upright: bool = False) -> Tensor:
        """(branches, N, C, H, W)."""
        denoise, fusion = self.denoiser, self.fusion
        if isinstance(fusion, AttentionFusion):
            return by_mode(denoise, images, BRANCHES[fusion.branches], fusion.masks, self.clips)
        if self.name in _MASKED:
            return by_mode(denoise, images, BRANCHES[_MASKED[self.name]], clips=self.clips)
        if upright:  # each stands for its turned twin too
            results = [denoise(images.flip(dims)).flip(dims) for dims in UPRIGHT_FLIPS] * 2
        else:
            results = list(by_mode(denoise, images, BRANCHES["sm"]))
        if self.teacher is not None:
            results.append(second_opinion(self.teacher, images, torch.stack(results).mean(0)))
        return torch.stack(results)
