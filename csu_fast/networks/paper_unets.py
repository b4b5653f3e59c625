"""The U-Nets of Blind2Unblind (Wang et al. 2022) and Neighbor2Neighbor (Huang et al. 2021)."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csu_fast.networks.base import Network, Outputs

_LEVELS = 5


class Blind2UnblindUNet(Network):
    """The one that the Cyclic Shift paper uses. It upsamples by repeating pixels."""

    slope = 0.1

    def __init__(
        self, channels: int, uncertainty: bool = False, residual: bool = False, width: int = 48
    ) -> None:
        super().__init__(channels, uncertainty, residual, width=width)
        wide = 2 * width
        below, skips = [width, *[wide] * (_LEVELS - 1)], [*[width] * (_LEVELS - 1), channels]
        self.head = self._layers(3, channels, width, width)
        self.down = nn.ModuleList(self._layers(3, width, width) for _ in range(_LEVELS))
        self.upsample = nn.ModuleList(map(self._upsampler, below))
        self.up = nn.ModuleList(
            self._layers(3, a + b, wide, wide) for a, b in zip(below, skips, strict=True)
        )
        self.tail = self._layers(1, wide, wide, wide).append(self.output_layer(wide, 1, zero=False))
        self.alignment = 2**_LEVELS
        # In pixels of its own level: 3 convolutions and 1 for the pooling cell; 1 at the bottom.
        self.halo = 4 * (self.alignment - 1) + self.alignment + 1
        self.bytes_per_pixel = 40 * width

    def _layers(self, kernel: int, *widths: int) -> nn.Sequential:
        layers = nn.Sequential()
        for inputs, outputs in pairwise(widths):
            convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
            layers.extend([convolution, nn.LeakyReLU(self.slope, inplace=True)])
        return layers

    def _upsampler(self, width: int) -> nn.Module:
        return nn.Upsample(scale_factor=2.0)

    def forward(self, image: Tensor) -> Outputs:
        x, skips = self.head(image), [image]
        for level in self.down:
            skips.append(F.max_pool2d(x, 2))
            x = level(skips[-1])
        for upsample, level, skip in zip(self.upsample, self.up, skips[-2::-1], strict=True):
            x = level(torch.cat([upsample(x), skip], dim=1))
        return self.outputs(image, self.tail(x))


class NeighbourUNet(Blind2UnblindUNet):
    """The same topology, with transposed convolutions and its own initialisation."""

    slope = 0.2

    def __init__(
        self, channels: int, uncertainty: bool = False, residual: bool = False, width: int = 48
    ) -> None:
        super().__init__(channels, uncertainty, residual, width)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and layer.bias is not None:
                rows = slice(channels) if layer is self.tail[-1] else slice(None)
                nn.init.kaiming_normal_(layer.weight.data[rows]).mul_(0.1)
                nn.init.zeros_(layer.bias[rows])

    def _upsampler(self, width: int) -> nn.Module:
        return nn.ConvTranspose2d(width, width, 2, stride=2)
