"""A network that predicts each pixel from all its neighbours but itself (Laine et al. 2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from csu_fast.networks.base import Network, Outputs
from csu_fast.networks.unet import SLOPE, Trunk, shift_down


class BlindSpotNet(Network):
    """One trunk that sees only the rows above, run on the four rotations of the image.

    The blind spot is built in, so no input is masked and every pixel contributes to the loss.
    Its reach must stay well inside a training patch: a third level meets surroundings in
    prediction that it never saw, and shifts smooth images.
    """

    blind = True

    def __init__(self, channels: int, widths: Sequence[int] = (32, 48), head: int = 48) -> None:
        super().__init__(channels, uncertainty=True, residual=False)
        self.options = {"channels": channels, "widths": list(widths), "head": head}
        # For each channel, the slope, intercept and floor of the noise's variance.
        self.noise_curve = nn.Buffer(torch.zeros(3, channels, 1, 1))
        self.trunk = Trunk(channels, widths, upward=True)
        self.head = nn.Sequential(
            nn.Conv2d(4 * widths[0], head, 1),
            nn.LeakyReLU(SLOPE),
            nn.Conv2d(head, head, 1),
            nn.LeakyReLU(SLOPE),
            self.output_layer(head, 1),
        )
        self.halo = 2 * self.trunk.halo + 1
        self.alignment = self.trunk.alignment
        self.bytes_per_pixel = 64 * sum(widths[:2])

    def forward(self, image: Tensor) -> Outputs:
        turned = [image.rot90(turns, (2, 3)) for turns in range(4)]
        if image.shape[2] == image.shape[3]:
            above = shift_down(self.trunk(torch.cat(turned))).chunk(4)
        else:
            above = tuple(shift_down(self.trunk(one)) for one in turned)
        features = torch.cat([part.rot90(-turns, (2, 3)) for turns, part in enumerate(above)], 1)
        return self.outputs(image, self.head(features))
