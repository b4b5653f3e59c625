"""Gaussian, Poisson and Poisson-Gaussian noise."""

import math
from typing import Any

import torch
from torch import Tensor

from csu_fast.ops.checks import broadcast, check_images, check_seed, free_to_change, widened
from csu_fast.ops.philox import sample_draws, seed_tensor
from csu_fast.ops.registry import register

_FEW_PHOTONS, _MOST_COUNTED = 12.0, 40
_READ_NOISE, _MANY_PHOTONS_STREAM, _FEW_PHOTONS_STREAM = range(3)


def add_noise(
    clean: Tensor, seed: int | Tensor, sigma: float | Tensor = 0.0, gain: float | Tensor = 0.0
) -> Tensor:
    """``gain · Poisson(clean / gain) + sigma · N(0, 1)``, unclipped. No gradient flows back.

    A gain of zero means no shot noise. Counts are exact below a mean of 12 photons; above, they
    come from an expansion that holds the distribution function within 0.001.

    Args:
        seed: see `sample_patches`. A sample's noise depends on its number, not on the batch.
        sigma, gain: numbers, or tensors that broadcast to the images.
    """
    levels: list[Any] = []
    for name, level in ("sigma", sigma), ("gain", gain):
        if isinstance(level, float) and 0 < level < math.inf:
            level = free_to_change(level, clean)
        if isinstance(level, Tensor):
            levels += [0.0, broadcast(name, level.detach(), clean)]
        else:
            levels += [level, None]
    return _op(clean.detach(), seed_tensor(seed, clean.device), *levels)


def _numbers(seed: Tensor, like: Tensor, stream: int) -> Tensor:
    """A draw serves four elements, 16 apart."""
    count, size = like.shape[0], math.prod(like.shape[1:])
    samples, draws = (torch.arange(n, device=like.device) for n in (count, (size + 63) // 64 * 16))
    words = sample_draws(seed, samples[:, None, None], 4 * draws.view(-1, 16) + stream)
    numbers = [((word >> 9).to(like.dtype) + 0.5) * 2**-23 for word in words]
    if stream != _FEW_PHOTONS_STREAM:
        for first in 0, 2:
            radius = (-2 * numbers[first].log()).sqrt()
            angle = 2 * math.pi * (numbers[first + 1] - 0.5)
            numbers[first : first + 2] = radius * angle.cos(), radius * angle.sin()
    return torch.stack(numbers, dim=2).flatten(1)[:, :size].reshape(like.shape)


def _photons(seed: Tensor, mean: Tensor) -> Tensor:
    left, term, few = (
        _numbers(seed, mean, _FEW_PHOTONS_STREAM),
        (-mean).exp(),
        torch.zeros_like(mean),
    )
    for number in range(1, _MOST_COUNTED + 1):
        left, term = left - term, term * (mean * (1 / number))
        few += (left > 0) & (term > 1e-8)
    z, root = _numbers(seed, mean, _MANY_PHOTONS_STREAM), mean.sqrt()
    many = mean + (root * z + (1 / 3 + z * z / 6) - z * (2 + z * z) / (72 * root))
    return torch.where(mean < _FEW_PHOTONS, few, many.floor().clamp_min(0))


def add_noise_reference(
    clean: Tensor, seed: int | Tensor, sigma: float | Tensor = 0.0, gain: float | Tensor = 0.0
) -> Tensor:
    seed, light = seed_tensor(seed, clean.device), widened(clean)
    if isinstance(gain, Tensor) or gain > 0:
        gain = gain.to(light) if isinstance(gain, Tensor) else light.new_full((), gain)
        light = torch.where(gain > 0, gain * _photons(seed, light.clamp_min(0) / gain), light)
    return (light + sigma * _numbers(seed, light, _READ_NOISE)).to(clean.dtype)


def _allocate(
    clean: Tensor, seed: Tensor, sigma: float, sigmas: Any, gain: float, gains: Any
) -> tuple[Tensor]:
    check_images(clean=clean, sigma=sigmas, gain=gains)
    check_seed(seed, clean)
    for name, level in ("sigma", sigma), ("gain", gain):
        if not 0 <= level < math.inf:
            raise ValueError(f"{name} must be finite and not negative, not {level}")
    return (torch.empty_like(clean),)


_op = register(
    "add_noise(Tensor clean, Tensor seed, float sigma, Tensor? sigmas, float gain, Tensor? gains)"
    " -> Tensor",
    allocate=_allocate,
    reference=lambda clean, seed, sigma, sigmas, gain, gains: add_noise_reference(
        clean, seed, sigma if sigmas is None else sigmas, gain if gains is None else gains
    ),
)
