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
from csu_fast.methods.blind_spot import BlindPrediction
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
_FLIPS = (), (3,), (2,), (2, 3)  # a mirror first: the network has the rotations built in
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
    flips = _FLIPS[: max(passes, 1)]

    def mean_outputs(images: Tensor) -> Tensor:
        return torch.stack([torch.cat(network(images.flip(d)), 1).flip(d) for d in flips]).mean(0)

    outputs = in_batches(mean_outputs, pool.inputs, device)
    blind = BlindPrediction.of(outputs[:, :channels], outputs[:, channels:])
    curves = _fit_curves(pool, blind.mean, blind.variance.sum(1, keepdim=True).expand_as(noisy))
    if curves:
        table = torch.tensor([by_channel for _, by_channel in curves])
        network.noise_curve.copy_(table.median(0).values.T[:, :, None, None])

    variance = _variance(pool, curves, blind.mean) * (1 - _LEAST_ERROR)
    least = variance.clone()
    correlated = [
        (g, tiles) for g, tiles in pool.groups if pool.adapts and g.calibration.correlation
    ]
    for group, tiles in correlated:
        assert group.calibration.correlation is not None
        own_share = np.linalg.cholesky(group.calibration.correlation.colours).diagonal() ** 2
        least[tiles] *= torch.from_numpy(own_share).view(-1, 1, 1)
    slope, curvature = blind.slope_and_curvature(noisy, least)
    scale = variance.sqrt()
    removed = slope * scale * pool.mask
    for group, tiles in correlated:
        power, basis = correlation_tensors(group)
        # The curve is of the part of a pixel's noise that its neighbours do not give away.
        gain = (power.mean() / power.mean(0)).mean()
        removed[tiles] = gain * correlate(removed[tiles], power, basis)
    denoised = noisy - scale * removed
    error = variance * (1 - least * curvature).clamp_min(_LEAST_ERROR)
    return Labels(denoised, _variance(pool, curves, denoised).sqrt(), curves, error)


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
