"""A small U-Net, sized for learning within a minute on a CPU."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csu_fast.networks.base import Network, Outputs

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
    """Two convolutions a level on the way down and one on the way up. Gives widths[0] features.

    `smooth` makes N2V2's changes against checkerboards: blurred pooling, and no top skip.
    `summed` narrows a level's features before they go up and adds them to the skip, which is
    quicker than joining the two.
    """

    def __init__(
        self,
        channels: int,
        widths: Sequence[int],
        upward: bool = False,
        smooth: bool = False,
        summed: bool = False,
    ) -> None:
        super().__init__()
        self.upward, self.smooth, self.summed = upward, smooth, summed
        self.down = nn.ModuleList(
            nn.Sequential(ConvAct(before, width, upward), ConvAct(width, width, upward))
            for before, width in pairwise([channels, *widths])
        )
        self.narrow, self.up = nn.ModuleList(), nn.ModuleList()
        for level in reversed(range(len(widths) - 1)):
            width, below = widths[level : level + 2]
            self.narrow.append(ConvAct(below, width, upward) if summed else nn.Identity())
            joined = below + width * self._has_skip(level)
            self.up.append(ConvAct(width if summed else joined, width, upward))
        self.alignment = 2 ** (len(widths) - 1)
        # In pixels of its own level: 3 convolutions and 1 for the pooling cell; 2 at the bottom.
        self.halo = (4 + smooth + 2 * summed) * (self.alignment - 1) + 2 * self.alignment

    def _has_skip(self, level: int) -> bool:
        return level > 0 or not self.smooth

    def _pool(self, x: Tensor) -> Tensor:
        if not self.smooth:
            return F.max_pool2d(shift_down(x) if self.upward else x, 2)
        maxima = F.max_pool2d(F.pad(x, (1, 1, 1, 1), "replicate"), 2, stride=1)
        return F.avg_pool2d(F.avg_pool2d(maxima, 2, stride=1), 2)  # a binomial blur

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for level in self.down:
            if skips:
                x = self._pool(x)
            x = level(x)
            skips.append(x)
        skips.pop()
        for narrow, level in zip(self.narrow, self.up, strict=True):
            x, skip = F.interpolate(narrow(x), scale_factor=2.0), skips.pop()
            if self._has_skip(len(skips)):
                x = x + skip if self.summed else torch.cat([x, skip], dim=1)
            x = level(x)
        return x


def shift_down(x: Tensor) -> Tensor:
    return F.pad(x, (0, 0, 1, -1))


class UNet(Network):
    def __init__(
        self,
        channels: int,
        uncertainty: bool = False,
        residual: bool = True,
        widths: Sequence[int] = (16, 32, 48),
        smooth: bool = False,
        summed: bool = False,
        context: int = 0,
    ) -> None:
        options = {"widths": list(widths), "smooth": smooth, "summed": summed, "context": context}
        super().__init__(channels, uncertainty, residual, **options)
        self.context = context
        self.trunk = Trunk(channels * (1 + context), widths, smooth=smooth, summed=summed)
        self.output = self.output_layer(widths[0], 3)
        self.halo = self.trunk.halo + 1
        self.alignment = self.trunk.alignment
        self.bytes_per_pixel = 16 * sum(widths[:2])

    def forward(self, image: Tensor) -> Outputs:
        return self.outputs(image, self.output(self.trunk(image)))
