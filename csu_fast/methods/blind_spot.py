"""Predict each pixel from its neighbours, then let the pixel have its say (Laine et al. 2019)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csu_fast import ops
from csu_fast.methods.base import Batch, Method
from csu_fast.networks.blind_spot import BlindSpotNet
from csu_fast.noise.curve import LEAST_VARIANCE, NoiseCurve
from csu_fast.ops.losses import LOG_VARIANCE_LIMIT

_FLIPS = (), (3,), (2,), (2, 3)  # a mirror first: the network has the rotations built in


class BlindPrediction(NamedTuple):
    """A Gaussian for each pixel, given all the others."""

    mean: Tensor
    log_variance: Tensor  # of each channel, given the channels before it too
    couplings: list[Tensor]  # for each channel after the first, the weights of their errors

    @classmethod
    def of(cls, mean: Tensor, spread: Tensor) -> "BlindPrediction":
        """From a `BlindSpotNet`'s outputs."""
        channels = mean.shape[1]
        log_variance, *couplings = spread.float().split([channels, *range(1, channels)], dim=1)
        return cls(mean.float(), log_variance, couplings)

    @property
    def variance(self) -> Tensor:
        return self.log_variance.clamp(-LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT).exp()

    def given_earlier_channels(self, noisy: Tensor) -> Tensor:
        if not self.couplings:
            return self.mean
        error = noisy - self.mean
        implied = [(row * error[:, : row.shape[1]]).sum(1, keepdim=True) for row in self.couplings]
        return self.mean + F.pad(torch.cat(implied, dim=1), (0, 0, 0, 0, 1, 0))

    def slope_and_curvature(self, noisy: Tensor, least_variance: Tensor) -> tuple[Tensor, Tensor]:
        """The first two derivatives of −log p by each pixel. By Tweedie's formula, the clean image
        is expected at `noisy` minus the noise's covariance times the first.
        """
        # Where a channel has no noise the network was never trained, and must have no say.
        precision = (least_variance > LEAST_VARIANCE) / self.variance.maximum(least_variance)
        pull = (noisy - self.given_earlier_channels(noisy)) * precision
        slope, curvature = pull.clone(), precision.clone()
        for channel, row in enumerate(self.couplings, 1):
            slope[:, :channel] -= row * pull[:, channel, None]
            curvature[:, :channel] += row.square() * precision[:, channel, None]
        return slope, curvature


def mean_outputs(network: nn.Module, images: Tensor, passes: int) -> Tensor:
    """Its two outputs as one, averaged over up to 4 flips."""
    flips = _FLIPS[: max(passes, 1)]
    return torch.stack([torch.cat(network(images.flip(d)), 1).flip(d) for d in flips]).mean(0)


def _loss(network: nn.Module, batch: Batch) -> Tensor:
    """The Gaussian negative log-likelihood of each pixel."""
    blind = BlindPrediction.of(*network(batch.with_context(batch.noisy)))
    mean = blind.given_earlier_channels(batch.noisy)
    return ops.niau_loss(mean, batch.noisy, blind.log_variance, lam=1.0, mask=batch.mask)


def _readout(network: BlindSpotNet, noisy: Tensor) -> Tensor:
    blind = BlindPrediction.of(*network(noisy))
    own, variance = (
        noisy[:, : network.channels],
        NoiseCurve(*network.noise_curve).variance(blind.mean),
    )
    return own - variance * blind.slope_and_curvature(own, variance)[0]


LAINE = Method(_loss, readout=_readout, network="blind-spot", patch=40)
