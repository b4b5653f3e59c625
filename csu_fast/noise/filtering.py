"""Applying a noise's correlation to images."""

import torch
from torch import Tensor

from csu_fast.noise.blocks import SIDE


def correlate(images: Tensor, power: Tensor, basis: Tensor, exponent: float = 1.0) -> Tensor:
    """Multiplies by the noise's covariance to the `exponent`. With 0.5, white noise becomes it.

    `power` and `basis` are a `Correlation`'s, for all the images or stacked for each.
    """
    height, width = images.shape[2:]
    sampled = (_sampling(height, images) @ power @ _sampling(width, images).T).clamp_min(0)
    same_variance = power.mean((-2, -1), keepdim=True) / sampled.mean((-2, -1), keepdim=True)
    gain = (sampled[..., : width // 2 + 1] * same_variance) ** exponent
    mixtures = (basis.mT @ images.flatten(2)).view_as(images)
    filtered = torch.fft.irfft2(torch.fft.rfft2(mixtures) * gain, (height, width))
    return (basis @ filtered.flatten(2)).view_as(images)


def _sampling(length: int, like: Tensor) -> Tensor:
    """(length, SIDE): weights that interpolate a block's frequencies at an FFT's."""
    places = (torch.fft.fftfreq(length, device=like.device).abs() * 2 * SIDE).clamp_max(SIDE - 1)
    weights = (1 - (places[:, None] - torch.arange(SIDE, device=like.device)).abs()).clamp_min(0)
    # Interpolation keeps only half the variance of stripes, whose ridge lies at zero.
    weights[0, :1] += length / (2 * SIDE)
    weights[0, 1:2] -= length / (2 * SIDE)
    return weights
