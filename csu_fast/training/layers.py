"""What a first stage trains on."""

import torch
from torch import Tensor

from csu_fast.methods.base import Method
from csu_fast.noise.calibration import measure_noise, natural_white
from csu_fast.noise.models import NoiseModel
from csu_fast.training.feed import Layers
from csu_fast.training.pool import Pool


def layers_for(method: Method, pool: Pool, noise: str | None) -> Layers:
    """`noise` names the data's noise model, if the caller knows it."""
    tiles = {"noisy": pool.noisy, "mask": pool.mask}
    if method.needs == "target" and pool.target is not None:
        tiles["target"] = pool.target
    if method.needs == "scale":
        tiles["scale"] = _noise_scale(pool, noise)
    return Layers(tiles, pool.extents)


def _noise_scale(pool: Pool, noise: str | None) -> Tensor:
    """Shot noise counts as Gaussian, with each noisy pixel standing in for its brightness."""
    scale = torch.empty_like(pool.noisy)
    for group, tiles in pool.groups:
        calibration, summary = group.calibration, group.summary
        zero, unit = torch.from_numpy(calibration.zero), torch.from_numpy(calibration.unit)
        model = NoiseModel.parse(noise) if noise else None
        if model is None or model.sigma[0] < model.sigma[1]:
            real = pool.noisy[tiles].where(pool.mask[tiles] > 0, torch.nan)
            levels = [measure_noise(channel.double().numpy()) for channel in real.unbind(1)]
            scale[tiles] = torch.tensor(levels)[:, None, None]
            continue
        variance = torch.tensor(model.sigma[0] ** 2)
        if model.gain:
            white = calibration.white or natural_white(summary.name, summary.dtype, [calibration])
            variance = variance + model.gain * white * (pool.noisy[tiles] * unit + zero).clamp_min(
                0
            )
        scale[tiles] = variance.sqrt() / unit.where(unit > 0, torch.inf)
    return scale
