"""The teacher: predict each pixel from its neighbours, then let the pixel have its say."""

from torch import Tensor, nn

from csu_fast import ops


def blind_spot_loss(network: nn.Module, batch: Tensor) -> Tensor:
    """The Gaussian negative log-likelihood of each pixel. The batch has one layer: noisy."""
    noisy, mask = batch[:, :-1], batch[:, -1:]
    mean, log_variance = network(noisy)
    return ops.niau_loss(mean, noisy, log_variance, lam=1.0, mask=mask)


def posterior_mean(noisy: Tensor, mean: Tensor, variance: Tensor, noise_variance: Tensor) -> Tensor:
    """The best linear blend of a pixel and its blind prediction, whose error has `variance`."""
    return mean.lerp(noisy, (1 - noise_variance / variance).clamp_min(0))
