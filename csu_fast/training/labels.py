"""Running the frozen teacher over the pool, once."""

import copy
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import torch
from torch import Tensor, nn

from csu_fast.engine import accelerate
from csu_fast.inference.denoiser import Denoiser
from csu_fast.inference.model import Model
from csu_fast.inference.transfers import through_device
from csu_fast.methods.blind_spot import blind_prediction, posterior_mean
from csu_fast.networks.blind_spot import BlindSpotNet
from csu_fast.noise.curve import NoiseCurve, fit_noise_curve
from csu_fast.training.feed import Layers
from csu_fast.training.pool import Group, Pool

Teacher = Model | nn.Module  # a caller's own, which works in the data's own units

_BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**20}


@torch.no_grad()
def label_pool(
    pool: Pool, teacher: Denoiser | Teacher, device: torch.device
) -> tuple[Layers, list[dict[str, Any]]]:
    """The layers that Cyclic Shift takes, and the noise curves found on the way.

    A blind-spot teacher also keeps the typical curve, for predicting on its own.
    """
    noisy, variance = pool.noisy, None
    if not isinstance(teacher, Denoiser):
        denoised = _by_callers_teacher(pool, teacher, device)
    elif isinstance(network := teacher.network, BlindSpotNet):
        both = _in_batches(lambda x: torch.cat(blind_prediction(network, x), 1), noisy, device)
        denoised, variance = both.chunk(2, dim=1)
    else:
        denoised = _in_batches(teacher, noisy, device)

    scale, found = torch.zeros_like(noisy), []
    curves: list[list[NoiseCurve]] = []
    for group, tiles in pool.groups:
        real = pool.mask[tiles, 0] > 0
        if not real.any():
            continue
        curves.append([])
        for channel in range(noisy.shape[1]):
            pixels, mean = noisy[tiles, channel], denoised[tiles, channel]
            spread = torch.ones_like(mean) if variance is None else variance[tiles, channel]
            curve = fit_noise_curve(pixels[real], mean[real], spread[real])
            if variance is not None:
                mean.copy_(posterior_mean(pixels, mean, spread, curve.variance(mean)))
            scale[tiles, channel] = curve.variance(mean).sqrt()
            curves[-1].append(curve)
            found.append(_in_input_units(curve, group, channel))
    if variance is not None and curves:
        table = torch.tensor([[astuple(curve) for curve in group] for group in curves])
        teacher.network.noise_curve.copy_(table.median(0).values.T[:, :, None, None])  # type: ignore[union-attr,operator]
    denoised = denoised.lerp(noisy, 1 - pool.mask)  # padding has no residual to donate
    tiles_by_name = {"noisy": noisy, "target": denoised, "scale": scale, "mask": pool.mask}
    return Layers(tiles_by_name, pool.extents), found


def _in_batches(
    function: Callable[[Tensor], Tensor], tiles: Tensor, device: torch.device
) -> Tensor:
    batch = max(1, _BATCH_PIXELS[device.type] // tiles[0, 0].numel())
    return torch.cat(list(through_device(function, tiles.split(batch), device)))


def _by_callers_teacher(pool: Pool, teacher: Teacher, device: torch.device) -> Tensor:
    if isinstance(teacher, nn.Module):
        module = accelerate(copy.deepcopy(teacher).eval().to(device))  # theirs stays as it is
    denoised = torch.empty_like(pool.noisy)
    for group, tiles in pool.groups:
        zero, unit = (
            torch.from_numpy(a).float() for a in (group.calibration.zero, group.calibration.unit)
        )
        images = pool.noisy[tiles] * unit + zero
        if isinstance(teacher, Model):
            summary = group.summary
            own = summary.calibration[group.number]
            predictor = teacher.predictor(summary.name, images.shape[1], summary.dtype, [own])
            result = torch.empty_like(images)
            predictor.denoise_planes(
                [(0, x, y) for x, y in zip(images.numpy(), result.numpy(), strict=True)]
            )
        else:
            result = _in_batches(module, images, device)
        if result.shape != images.shape:
            raise ValueError(
                f"teacher turned shape {tuple(images.shape)} into {tuple(result.shape)}"
            )
        denoised[tiles] = (result - zero) / unit.where(unit > 0, torch.inf)
    return denoised


def _in_input_units(curve: NoiseCurve, group: Group, channel: int) -> dict[str, Any]:
    offset, gain = group.calibration.zero[channel].item(), group.calibration.unit[channel].item()
    return {
        "series": group.summary.name,
        "channel": group.number * group.summary.plane_shape[0] + channel,
        "slope": curve.slope * gain,
        "intercept": (curve.intercept * gain - curve.slope * offset) * gain,
        "floor": curve.floor * gain**2,
    }
