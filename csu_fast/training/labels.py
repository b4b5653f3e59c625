"""Running the frozen teacher over the pool, once."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csu_fast.engine import accelerate
from csu_fast.inference.denoiser import Denoiser
from csu_fast.inference.ensembles import Ensemble
from csu_fast.inference.model import Model
from csu_fast.inference.transfers import through_device
from csu_fast.io.series import Series
from csu_fast.methods.blind_spot import BlindPrediction, mean_outputs
from csu_fast.methods.recorruption import MEASURED_SPLIT
from csu_fast.networks.blind_spot import BlindSpotNet
from csu_fast.noise.curve import NoiseCurve, fit_noise_curve
from csu_fast.noise.filtering import correlate
from csu_fast.training.feed import Layers
from csu_fast.training.layers import correlation_tensors, drawn_noise, measured_scale
from csu_fast.training.pool import Group, Pool

Teacher = Model | nn.Module  # a caller's own, which works in the data's own units

_BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**20}
# Even where the picture is flattest, this share of a blind prediction's error is not the noise.
_LEAST_ERROR = 0.01
_TILES_AT_A_TIME = 8
_NUDGE = 0.3  # of the noise's size, for measuring how a teacher responds to it


class Labels(NamedTuple):
    denoised: Tensor
    scale: Tensor  # the noise's standard deviation
    curves: list[tuple[Group, list[NoiseCurve]]]  # by channel
    error: Tensor | None = None  # the variance of the error in `denoised`

    def layers(self, pool: Pool) -> Layers:
        """What Cyclic Shift takes."""
        denoised = self.denoised.lerp(pool.noisy, 1 - pool.mask)  # padding has no noise to give
        return pool.layers(target=denoised, scale=self.scale, error=self.error)


@torch.no_grad()
def label_pool(
    pool: Pool, teacher: Denoiser | Teacher, device: torch.device, passes: int = 1
) -> Labels:
    """A blind-spot teacher makes up to `passes` flipped passes, and takes their mean."""
    if not isinstance(teacher, Denoiser):
        denoised = _by_callers_teacher(pool, teacher, device)
    elif isinstance(teacher.network, BlindSpotNet):
        return _by_posterior(pool, teacher.network, device, passes)
    elif pool.kind.correlated:
        return _by_response(pool, teacher, device)
    else:
        denoised = in_batches(teacher, pool.inputs, device)
    curves = _fit_curves(pool, denoised, torch.ones_like(denoised))
    return Labels(denoised, _variance(pool, curves, denoised).sqrt(), curves)


def _by_posterior(pool: Pool, network: BlindSpotNet, device: torch.device, passes: int) -> Labels:
    """The network also keeps the typical curve, for predicting on its own."""
    noisy, channels = pool.noisy, network.channels
    outputs = in_batches(lambda x: mean_outputs(network, x, passes), pool.inputs, device)
    mean, spread = outputs.split([channels, outputs.shape[1] - channels], dim=1)
    roughness = (BlindPrediction.of(mean, spread).variance * ~pool.blank).sum(1, keepdim=True)
    curves = _fit_curves(pool, mean, roughness.expand_as(noisy))
    if curves:
        table = torch.tensor([by_channel for _, by_channel in curves])
        network.noise_curve.copy_(table.median(0).values.T[:, :, None, None])

    variance = _variance(pool, curves, mean).mul_(1 - _LEAST_ERROR)
    for group, tiles in pool.groups:
        heeded = group if pool.heeds(group) else None
        for start in range(tiles.start, tiles.stop, _TILES_AT_A_TIME):
            part = slice(start, min(start + _TILES_AT_A_TIME, tiles.stop))
            blind = BlindPrediction.of(mean[part], spread[part])
            # The results take the place of what they came from, since a pool is large.
            mean[part], variance[part] = _posterior(
                noisy[part], blind, variance[part] * pool.mask[part], heeded
            )
        _calibrate(variance[tiles], pool.telling[tiles])
    noise = _variance(pool, curves, mean)
    error = variance.mul_(noise)
    return Labels(mean, noise.sqrt_(), curves, error)


def _posterior(
    noisy: Tensor, blind: BlindPrediction, variance: Tensor, correlated: Group | None
) -> tuple[Tensor, Tensor]:
    """The clean image's mean, and its variance as a share of the noise's `variance`."""
    least, scale = variance, variance.sqrt()
    if correlated is not None:
        assert correlated.calibration.correlation is not None
        own = np.linalg.cholesky(correlated.calibration.correlation.colours).diagonal() ** 2
        least = variance * torch.from_numpy(own).float().view(-1, 1, 1)
    slope, curvature = blind.slope_and_curvature(noisy, least)
    removed = slope * scale
    if correlated is not None:
        power, basis = correlation_tensors(correlated)
        # The curve is of the part of a pixel's noise that its neighbours do not give away.
        removed = correlate(removed, power, basis) * (power.mean() / power.mean(0)).mean()
    return noisy - scale * removed, (1 - least * curvature).clamp_min(_LEAST_ERROR)


def _calibrate(shares: Tensor, telling: Tensor) -> None:
    """Mends two biases in one group's posterior variances, given as shares of the noise's.

    A small share is mostly the teacher's jitter. And the finest detail passes for noise even where
    the picture is flattest, the more so the more detail there is elsewhere.
    """
    # Fitted to the intervals' coverage under synthetic noise, for grey and for colour.
    jitter, hidden_detail = (0.08, 0.42) if shares.shape[1] == 1 else (0.04, 0.55)
    shares.mul_(shares * (1 + jitter) / (shares + jitter))
    typical = (shares * telling).sum((0, 2, 3), keepdim=True) / telling.sum().clamp_min(1)
    shares.add_(typical, alpha=hidden_detail)


def _by_response(pool: Pool, teacher: Denoiser, device: torch.device) -> Labels:
    """The best denoiser's error is its response to noise times that noise (Stein 1981)."""
    inputs, scale = pool.inputs, measured_scale(pool)
    plain = in_batches(teacher, inputs, device)
    noise = drawn_noise(pool, scale)
    nudged = inputs + F.pad(_NUDGE * noise, (0, 0, 0, 0, 0, inputs.shape[1] - noise.shape[1]))
    response = noise * (in_batches(teacher, nudged, device) - plain) / _NUDGE
    # The teacher is the best for its training's noise, which was stronger.
    error = F.avg_pool2d(response, 7, 1, 3, count_include_pad=False) / (1 - MEASURED_SPLIT)
    denoised = in_batches(
        functools.partial(Ensemble(teacher, "flips"), upright=True), inputs, device
    )
    curves = [(group, group.measured_curves) for group, _ in pool.groups]
    return Labels(denoised, scale, curves, error.maximum(_LEAST_ERROR * scale.square()))


def _fit_curves(pool: Pool, mean: Tensor, spread: Tensor) -> list[tuple[Group, list[NoiseCurve]]]:
    found = []
    for group, tiles in pool.groups:
        real = pool.telling[tiles, 0]
        if real.any():
            sides = (
                one[tiles].movedim(1, 0)[:, real].numpy() for one in (pool.noisy, mean, spread)
            )
            found.append((group, list(map(fit_noise_curve, *sides))))
    return found


def _variance(pool: Pool, curves: list[tuple[Group, list[NoiseCurve]]], mean: Tensor) -> Tensor:
    variance, tiles_of = torch.zeros_like(mean), {group[:3]: tiles for group, tiles in pool.groups}
    for group, by_channel in curves:
        for channel, curve in enumerate(by_channel):
            place = tiles_of[group[:3]], channel
            variance[place] = curve.variance(mean[place])
    return variance.masked_fill_(pool.blank, 0)


def in_batches(function: Callable[[Tensor], Tensor], tiles: Tensor, device: torch.device) -> Tensor:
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
            result = _by_model(teacher, group, images)
        else:
            result = in_batches(module, images, device)
        if result.shape != images.shape:
            raise ValueError(
                f"teacher turned shape {tuple(images.shape)} into {tuple(result.shape)}"
            )
        denoised[tiles] = (result - zero) / unit.where(unit > 0, torch.inf)
    return denoised


def _by_model(model: Model, group: Group, images: Tensor) -> Tensor:
    summary, pixels = group.summary, images.numpy()
    own = dataclasses.replace(summary.calibration[group.number], stack=None)
    predictor = model.predictor(summary.name, pixels.shape[1], summary.dtype, [own])
    tiles = Series(
        summary.name, "QSYX", pixels.shape, pixels.dtype, pixels.__getitem__, packed=True
    )
    return torch.from_numpy(predictor.array(tiles, pixels.dtype))
