"""Adding noise of a known level: R2R (Pang et al. 2021), Noisier2Noise (Moran et al. 2020).

Both predict from the noisy image itself. Averaging fresh corruptions of it, as their papers also
do, would make a result depend on its tiling.
"""

import dataclasses
import math

import torch
from torch import Tensor, nn

from csu_fast import ops
from csu_fast.methods.base import Batch, Method

_R2R_SPLIT = 0.15
# A strong draw hides the ways in which a measured spectrum differs from the real noise. A stronger
# one suits real cameras better still, but smooths too much where the spectrum is exact.
MEASURED_SPLIT = 0.4


def _fresh_noise(batch: Batch) -> Tensor:
    return ops.add_noise(torch.zeros_like(batch.noisy), batch.seed, batch.scale)


def _r2r_loss(network: nn.Module, batch: Batch) -> Tensor:
    return _recorrupted(network, batch, _fresh_noise(batch), _R2R_SPLIT)


def _recorrupted(network: nn.Module, batch: Batch, noise: Tensor, split: float) -> Tensor:
    """The same noise, added to one copy and taken from the other, makes theirs independent."""
    ratio = math.sqrt(split / (1 - split))
    prediction = network(batch.with_context(batch.noisy.add(noise, alpha=ratio)))[0]
    return ops.masked_mse(prediction, batch.noisy.sub(noise, alpha=1 / ratio), batch.mask)


def _mirrored_loss(network: nn.Module, batch: Batch) -> Tensor:
    """R2R with the data's own correlated noise. Each patch goes through twice, with opposite
    draws, which cancels most of the noise that a draw puts into the gradient.
    """
    noise = batch.noise * batch.scale
    layers = {name: getattr(batch, name) for name in ("noisy", "mask", "context")}
    twice = {name: x.repeat(2, 1, 1, 1) for name, x in layers.items() if x is not None}
    doubled = dataclasses.replace(batch, **twice)
    return _recorrupted(network, doubled, torch.cat([noise, -noise]), MEASURED_SPLIT)


def _noisier_loss(network: nn.Module, batch: Batch) -> Tensor:
    return ops.masked_mse(network(batch.noisy + _fresh_noise(batch))[0], batch.noisy, batch.mask)


def _twice_the_step(network: nn.Module, noisy: Tensor) -> Tensor:
    """The network has learnt to remove half the noise."""
    return 2 * network(noisy)[0] - noisy


R2R = Method(_r2r_loss, needs="scale")
MIRRORED_R2R = Method(_mirrored_loss, needs="scale")
NOISIER2NOISE = Method(_noisier_loss, readout=_twice_the_step, needs="scale")
