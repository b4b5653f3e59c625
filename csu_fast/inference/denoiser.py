"""A trained network together with its method's way of using it."""

import math

import torch
from torch import Tensor

from csu_fast.engine import accelerate
from csu_fast.methods import METHODS
from csu_fast.methods.base import single_pass
from csu_fast.networks import Network
from csu_fast.networks.foreign import Foreign
from csu_fast.ops.losses import LOG_VARIANCE_LIMIT


class Denoiser:
    """Maps normalised (N, C, H, W) images to denoised ones. `method` None means a single pass.

    Its attributes mean what a `Network`'s do. With `keeps_mean`, a predictor gives each plane
    back its mean.
    """

    def __init__(
        self,
        network: Network,
        method: str | None = None,
        keeps_mean: bool = False,
        precision: str = "float32",
    ) -> None:
        self.keeps_mean, self.context, self.precision = keeps_mean, network.context, precision
        self.network = accelerate(
            network, precision=precision, static=not isinstance(network, Foreign)
        )
        self._readout = METHODS[method].readout if method else single_pass
        grid = METHODS[method].grid if method else 1
        self.channels = network.channels
        self.halo = network.halo + (grid > 1)
        self.alignment = math.lcm(network.alignment, grid)
        self.bytes_per_pixel = network.bytes_per_pixel + 12 * grid**2 * network.channels

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        return self._readout(self.network, images).float()

    @torch.no_grad()
    def uncertainty(self, images: Tensor) -> Tensor:
        """The standard deviation that the network's second output stands for."""
        return self.network(images)[1].float().clamp_max(LOG_VARIANCE_LIMIT).mul(0.5).exp()
