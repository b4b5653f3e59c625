"""A denoiser's results for manipulated copies of an image, each turned back."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast import ops
from csu_fast.inference.denoiser import Denoiser
from csu_fast.methods.blind_spot import BlindPrediction, mean_outputs
from csu_fast.networks.fusion import MASKS
from csu_fast.noise.curve import LEAST_VARIANCE
from csu_fast.ops.dihedral import TURNED_FLIPS, UPRIGHT_FLIPS

Pass = Callable[[Tensor], Tensor]

OPINION_REACH = 7
# Copies of a small image go through together, up to about this many pixels.
_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**22}


def each(denoise: Pass, copies: Tensor) -> Tensor:
    """Over (copies, N, C, H, W)."""
    together = max(_BATCH_PIXELS.get(copies.device.type, 1) // copies[0, :, 0].numel(), 1)
    results = [denoise(batch.flatten(0, 1)) for batch in copies.split(together)]
    return torch.cat(results).unflatten(0, copies.shape[:2])


def by_mode(
    denoise: Pass, images: Tensor, modes: Sequence[int], masks: str = "report", clips: bool = False
) -> Tensor:
    """(modes, N, C, H, W), for the report's modes. With `clips`, a masked image stays on [0, 1]."""
    results = {}
    if 1 in modes:
        upright, turned = (each(denoise, copies) for copies in ops.dihedral_transforms(images))
        for number, (straight, swapped) in enumerate(zip(upright, turned, strict=True)):
            results[2 * number] = straight.flip(UPRIGHT_FLIPS[number])
            results[2 * number + 1] = swapped.flip(TURNED_FLIPS[number]).mT
    else:
        results[0] = denoise(images)
    if 8 in modes:
        masked = ops.dct_mask(images, MASKS[masks])
        results |= enumerate(each(denoise, masked.clamp_(0, 1) if clips else masked), 8)
    return torch.stack([results[mode] for mode in modes])


def second_opinion(teacher: Denoiser, images: Tensor, denoised: Tensor) -> Tensor:
    """A blind-spot teacher's posterior mean, at the noise level that `denoised` implies nearby.

    One stored noise curve would not suit files of different gains.
    """
    channels, outputs = teacher.channels, mean_outputs(teacher.network, images, passes=2)
    noisy, blind = images[:, :channels], BlindPrediction.of(*outputs.tensor_split([channels], 1))
    slope = blind.slope_and_curvature(noisy, torch.full_like(noisy, 2 * LEAST_VARIANCE))[0]

    def nearby(values: Tensor) -> Tensor:
        side = 2 * OPINION_REACH + 1
        values = F.avg_pool2d(F.pad(values, [OPINION_REACH] * 4), (side, 1), 1)
        return F.avg_pool2d(values, (1, side), 1)

    variance = (nearby((noisy - denoised) * slope) / (nearby(slope.square()) + 1e-12)).clamp_min(0)
    return noisy - variance * blind.slope_and_curvature(noisy, variance)[0]
