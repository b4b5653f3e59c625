"""Running the frozen teacher over the pool, once."""

from typing import Any

import torch
from torch import Tensor

from csu_fast.methods.blind_spot import posterior_mean
from csu_fast.networks import Network
from csu_fast.noise.calibration import NOISE_AFTER_SCALING
from csu_fast.noise.curve import NoiseCurve, fit_noise_curve
from csu_fast.ops.losses import LOG_VARIANCE_LIMIT
from csu_fast.training.pool import Group, Pool

_BATCH_PIXELS = {"cpu": 2**16, "cuda": 2**20}


@torch.no_grad()
def label_pool(pool: Pool, teacher: Network) -> tuple[Tensor, list[dict[str, Any]]]:
    """The layers that `cyclic_shift_loss` takes, and the noise curves found on the way."""
    layers = torch.cat([pool.noisy] * 3 + [pool.mask], dim=1)
    # The last two layers hold the blind prediction until it is turned into what they are named for.
    noisy, denoised, scale = layers[:, :-1].chunk(3, dim=1)
    batch = max(1, _BATCH_PIXELS[layers.device.type] // noisy[0, 0].numel())
    for start in range(0, len(layers), batch):
        tiles = slice(start, start + batch)
        denoised[tiles], scale[tiles] = teacher(pool.noisy[tiles])
    scale.clamp_(-LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT).exp_()

    found = []
    for group, tiles in pool.groups:
        real = pool.mask[tiles, 0] > 0
        if not real.any():
            continue
        for channel in range(noisy.shape[1]):
            pixels, mean, variance = (layer[tiles, channel] for layer in (noisy, denoised, scale))
            curve = fit_noise_curve(pixels[real], mean[real], variance[real])
            mean.copy_(posterior_mean(pixels, mean, variance, curve.variance(mean)))
            variance.copy_(curve.variance(mean).sqrt())
            found.append(_in_input_units(curve, group, channel))
    denoised.lerp_(noisy, 1 - pool.mask)  # padding has no residual to donate
    return layers, found


def _in_input_units(curve: NoiseCurve, group: Group, channel: int) -> dict[str, Any]:
    offset = group.calibration.offset[channel].item()
    gain = group.calibration.noise[channel].item() / NOISE_AFTER_SCALING
    return {
        "series": group.summary.name,
        "channel": group.number * group.summary.plane_shape[0] + channel,
        "slope": curve.slope * gain,
        "intercept": (curve.intercept * gain - curve.slope * offset) * gain,
        "floor": curve.floor * gain**2,
    }
