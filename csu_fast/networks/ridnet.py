"""RIDNet (Anwar and Barnes 2019), as the ensemble-fusion report builds it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csu_fast.networks.base import WHOLE_IMAGE, Network, Outputs

_MEAN_GREY = 0.42997
_SQUEEZE = 16


def _convolutions(inputs: int, width: int, *dilations: int) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for number, dilation in enumerate(dilations):
        before = width if number else inputs
        layers += [nn.Conv2d(before, width, 3, padding=dilation, dilation=dilation), nn.ReLU()]
    return layers


def _shift(channels: int, amount: float) -> nn.Conv2d:
    layer = nn.Conv2d(channels, channels, 1)
    assert layer.bias is not None
    nn.init.dirac_(layer.weight)
    nn.init.constant_(layer.bias, amount)
    return layer


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.near = nn.Sequential(*_convolutions(width, width, 1, 2))
        self.far = nn.Sequential(*_convolutions(width, width, 3, 4))
        self.merge = nn.Sequential(*_convolutions(2 * width, width, 1))
        self.second = nn.Sequential(*_convolutions(width, width, 1, 1)[:-1])
        self.third = nn.Sequential(*_convolutions(width, width, 1, 1), nn.Conv2d(width, width, 1))
        narrow = max(width // _SQUEEZE, 1)
        self.attention = nn.Sequential(
            nn.Conv2d(width, narrow, 1), nn.ReLU(), nn.Conv2d(narrow, width, 1), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.merge(torch.cat([self.near(x), self.far(x)], dim=1))
        x = F.relu(x + self.second(x))
        x = F.relu(x + self.third(x))
        return x * self.attention(x.mean((2, 3), keepdim=True))


class RIDNet(Network):
    halo = WHOLE_IMAGE  # its attention looks at the mean of the image

    def __init__(
        self,
        channels: int,
        uncertainty: bool = False,
        residual: bool = True,
        width: int = 64,
        blocks: int = 4,
    ) -> None:
        super().__init__(channels, uncertainty, residual, width=width, blocks=blocks)
        tail = self.output_layer(width, 3)
        self.layers = nn.Sequential(
            _shift(channels, -_MEAN_GREY),
            *_convolutions(channels, width, 1),
            *(_Block(width) for _ in range(blocks)),
            tail,
            _shift(tail.out_channels, _MEAN_GREY),
        )
        assert tail.bias is not None
        nn.init.constant_(tail.bias[:channels], -_MEAN_GREY)  # so that it starts with no effect
        self.bytes_per_pixel = 24 * width

    def forward(self, image: Tensor) -> Outputs:
        return self.outputs(image, self.layers(image))
