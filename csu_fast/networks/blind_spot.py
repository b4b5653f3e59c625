"""A network that predicts each pixel from all its neighbours but itself (Laine et al. 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from csu_fast.networks.base import Network, output_layer
from csu_fast.networks.unet import SLOPE, Trunk, shift_down


class BlindSpotNet(Network):
    """One trunk that sees only the rows above, run on the four rotations of a square image.

    The blind spot is built in, so no input is masked and every pixel contributes to the loss.
    """

    blind = True

    def __init__(self, channels: int, widths: Sequence[int] = (16, 32, 48), head: int = 48) -> None:
        super().__init__(channels, widths=list(widths), head=head)
        self.trunk = Trunk(channels, widths, upward=True)
        self.head = nn.Sequential(
            nn.Conv2d(4 * widths[0], head, 1),
            nn.LeakyReLU(SLOPE),
            nn.Conv2d(head, head, 1),
            nn.LeakyReLU(SLOPE),
            output_layer(head, channels, kernel=1),
        )
        self.halo = 2 * self.trunk.halo + 1
        self.alignment = self.trunk.alignment
        self.bytes_per_pixel = 64 * sum(widths[:2])

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        turned = torch.cat([image.rot90(turns, (2, 3)) for turns in range(4)])
        above = shift_down(self.trunk(turned)).chunk(4)
        features = torch.cat([part.rot90(-turns, (2, 3)) for turns, part in enumerate(above)], 1)
        mean, log_variance = self.head(features).chunk(2, dim=1)
        return mean, log_variance
