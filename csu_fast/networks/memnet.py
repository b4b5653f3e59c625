"""MemNet (Tai et al. 2017), as the ensemble-fusion report builds it: narrow, no shared weights."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from csu_fast.networks.base import Network, Outputs


def _unit(convolution: nn.Conv2d) -> nn.Sequential:
    normalise = nn.BatchNorm2d(convolution.in_channels)
    return nn.Sequential(OrderedDict(bn=normalise, relu=nn.ReLU(), conv=convolution))


def _plain_unit(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return _unit(nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False))


class _Block(nn.Module):
    """A gate over its own residual steps and the results of the `earlier` blocks."""

    def __init__(self, width: int, steps: int, earlier: int) -> None:
        super().__init__()
        self.steps = nn.ModuleList(
            nn.Sequential(_plain_unit(width, width, 3), _plain_unit(width, width, 3))
            for _ in range(steps)
        )
        self.gate = _plain_unit(width * (steps + earlier), width, 1)

    def forward(self, memory: list[Tensor]) -> Tensor:
        recent = [memory[-1]]
        for step in self.steps:
            recent.append(recent[-1] + step(recent[-1]))
        return self.gate(torch.cat(recent[1:] + memory, dim=1))


class MemNet(Network):
    def __init__(
        self,
        channels: int,
        uncertainty: bool = False,
        residual: bool = True,
        width: int = 20,
        blocks: int = 6,
        steps: int = 4,
    ) -> None:
        super().__init__(channels, uncertainty, residual, width=width, blocks=blocks, steps=steps)
        self.first = _plain_unit(channels, width, 3)
        self.blocks = nn.ModuleList(_Block(width, steps, 1 + earlier) for earlier in range(blocks))
        self.last = _unit(self.output_layer(width, 3, bias=False))
        self.halo = 2 + 2 * steps * blocks
        self.bytes_per_pixel = 16 * width * (steps + blocks)

    def forward(self, image: Tensor) -> Outputs:
        memory = [self.first(image)]
        for block in self.blocks:
            memory.append(block(memory))
        return self.outputs(image, self.last(memory[-1]))
