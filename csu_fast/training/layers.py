"""What a first stage trains on."""

import dataclasses

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast import ops
from csu_fast.methods.base import Method
from csu_fast.noise.calibration import natural_white
from csu_fast.noise.filtering import correlate
from csu_fast.noise.grain import Grain
from csu_fast.noise.models import NoiseModel
from csu_fast.training.feed import Layers
from csu_fast.training.pool import Group, Pool


def layers_for(method: Method, pool: Pool, noise: str | None) -> Layers:
    """`noise` names the data's noise model, if the caller knows it."""
    if pool.kind.correlated:
        numbers = torch.empty_like(pool.mask)
        for number, (_, tiles) in enumerate(pool.groups):
            numbers[tiles] = number
        power, basis = zip(*(correlation_tensors(group) for group, _ in pool.groups), strict=True)
        layers = pool.layers(scale=noise_scale(pool, noise), noise=numbers)
        return dataclasses.replace(layers, correlations=(torch.stack(power), torch.stack(basis)))
    if method.network is not None:
        # A likelihood would chase the certainty of blank areas without end.
        return pool.layers(mask=pool.mask * ~pool.blank)
    scale = noise_scale(pool, noise) if method.needs == "scale" else None
    return pool.layers(target=pool.target if method.needs == "target" else None, scale=scale)


def drawn_noise(pool: Pool, scale: Tensor) -> Tensor:
    """One fixed draw of noise like the pool's own, with the standard deviation `scale`."""
    noise = ops.add_noise(torch.zeros_like(scale), 0, 1.0)
    for group, tiles in pool.groups:
        if pool.heeds(group):
            noise[tiles] = correlate(noise[tiles], *correlation_tensors(group), 0.5)
    return noise * scale * pool.mask


def correlation_tensors(group: Group) -> tuple[Tensor, Tensor]:
    correlation = group.calibration.correlation
    assert correlation is not None
    return torch.from_numpy(correlation.power).float(), torch.from_numpy(correlation.basis).float()


def measured_scale(pool: Pool) -> Tensor:
    """By the curves of correlated noise, with a local mean standing in for the brightness."""
    scale = F.avg_pool2d(pool.noisy, 5, 1, 2, count_include_pad=False)
    for group, tiles in pool.groups:
        for channel, curve in enumerate(group.measured_curves):
            scale[tiles, channel] = curve.variance(scale[tiles, channel]).sqrt()
    return scale


def noise_scale(pool: Pool, noise: str | None) -> Tensor:
    """The noise's standard deviation at each pixel.

    Shot noise counts as Gaussian, with each noisy pixel standing in for its brightness.
    """
    if pool.adapts and all(group.calibration.correlated for group, _ in pool.groups):
        return measured_scale(pool)
    scale, model = torch.empty_like(pool.noisy), NoiseModel.parse(noise) if noise else None
    for group, tiles in pool.groups:
        calibration, summary = group.calibration, group.summary
        zero, unit = torch.from_numpy(calibration.zero), torch.from_numpy(calibration.unit)
        if model is None or model.sigma[0] < model.sigma[1]:
            real = pool.noisy[tiles].where(pool.mask[tiles] > 0, torch.nan)
            levels = [Grain(channel.numpy()).level for channel in real.unbind(1)]
            scale[tiles] = torch.tensor(levels)[:, None, None]
            continue
        variance = torch.tensor(model.sigma[0] ** 2)
        if model.gain:
            white = calibration.white or natural_white(summary.name, summary.dtype, [calibration])
            brightness = (pool.noisy[tiles] * unit + zero).clamp_min(0)
            variance = variance + model.gain * white * brightness
        scale[tiles] = variance.sqrt() / unit.where(unit > 0, torch.inf)
    return scale
