"""A small U-Net, sized for learning within a minute on a CPU."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csu_fast.networks.base import Network, add_correction, output_layer

SLOPE = 0.1


class ConvAct(nn.Conv2d):
    """3×3 convolution and leaky ReLU. If `upward`, it sees its own row and the two above."""

    def __init__(self, inputs: int, outputs: int, upward: bool) -> None:
        super().__init__(inputs, outputs, 3, padding=(2 if upward else 1, 1))
        self.upward = upward
        assert self.bias is not None
        nn.init.kaiming_normal_(self.weight, nonlinearity="linear")
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        return F.leaky_relu(x[:, :, :-2] if self.upward else x, SLOPE)


class Trunk(nn.Module):
    """Two convolutions a level on the way down and one on the way up. Gives widths[0] features."""

    def __init__(self, channels: int, widths: Sequence[int], upward: bool = False) -> None:
        super().__init__()
        self.upward = upward
        self.down = nn.ModuleList(
            nn.Sequential(ConvAct(before, width, upward), ConvAct(width, width, upward))
            for before, width in pairwise([channels, *widths])
        )
        self.up = nn.ModuleList(
            ConvAct(below + width, width, upward) for below, width in pairwise(widths[::-1])
        )
        self.alignment = 2 ** (len(widths) - 1)
        # In pixels of its own level: 3 convolutions and 1 for the pooling cell; 2 at the bottom.
        self.halo = 4 * (self.alignment - 1) + 2 * self.alignment

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for level in self.down:
            if skips:
                x = F.max_pool2d(shift_down(x) if self.upward else x, 2)
            x = level(x)
            skips.append(x)
        skips.pop()
        for level in self.up:
            x = level(torch.cat([F.interpolate(x, scale_factor=2.0), skips.pop()], dim=1))
        return x


def shift_down(x: Tensor) -> Tensor:
    return F.pad(x, (0, 0, 1, -1))


class UNet(Network):
    def __init__(self, channels: int, widths: Sequence[int] = (16, 32, 48)) -> None:
        super().__init__(channels, widths=list(widths))
        self.trunk = Trunk(channels, widths)
        self.output = output_layer(widths[0], channels, kernel=3)
        self.halo = self.trunk.halo + 1
        self.alignment = self.trunk.alignment
        self.bytes_per_pixel = 16 * sum(widths[:2])

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return add_correction(image, self.output(self.trunk(image)))
