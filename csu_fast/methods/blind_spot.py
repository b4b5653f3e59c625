"""Predict each pixel from its neighbours, then let the pixel have its say (Laine et al. 2019)."""

from torch import Tensor, nn

from csu_fast import ops
from csu_fast.methods.base import Batch, Method
from csu_fast.networks.blind_spot import BlindSpotNet
from csu_fast.ops.losses import LOG_VARIANCE_LIMIT


def _loss(network: nn.Module, batch: Batch) -> Tensor:
    """The Gaussian negative log-likelihood of each pixel."""
    mean, log_variance = network(batch.noisy)
    return ops.niau_loss(mean, batch.noisy, log_variance, lam=1.0, mask=batch.mask)


def blind_prediction(network: nn.Module, noisy: Tensor) -> tuple[Tensor, Tensor]:
    """Its mean, and the variance of its error."""
    mean, log_variance = network(noisy)
    return mean.float(), log_variance.float().clamp(-LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT).exp()


def posterior_mean(noisy: Tensor, mean: Tensor, variance: Tensor, noise_variance: Tensor) -> Tensor:
    """The best linear blend of a pixel and its blind prediction, whose error has `variance`."""
    return mean.lerp(noisy, (1 - noise_variance / variance).clamp_min(0))


def _readout(network: BlindSpotNet, noisy: Tensor) -> Tensor:
    mean, variance = blind_prediction(network, noisy)
    slope, intercept, floor = network.noise_curve
    return posterior_mean(noisy, mean, variance, (slope * mean + intercept).maximum(floor))


LAINE = Method(_loss, readout=_readout, network="blind-spot", patch=32)
