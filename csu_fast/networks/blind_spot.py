"""A network that predicts each pixel from all its neighbours but itself (Laine et al. 2019)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from csu_fast.networks.base import Network, Outputs
from csu_fast.networks.unet import SLOPE, Trunk, shift_down

# Moved up by this, a neighbouring plane shows the trunk the predicted pixel and the row below it.
_CONTEXT_LEAD = 2


class BlindSpotNet(Network):
    """One trunk that sees only the rows above, run on the four rotations of the image.

    The blind spot is built in, so no input is masked and every pixel contributes to the loss.
    Its reach must stay well inside a training patch: a third level meets surroundings in
    prediction that it never saw, and shifts smooth images.

    After the log-variances, its second output holds how each channel's error follows from the
    errors of the channels before it: one weight for channel 1, two for channel 2, and so on.
    """

    blind = True

    def __init__(
        self, channels: int, widths: Sequence[int] = (32, 48), head: int = 48, context: int = 0
    ) -> None:
        super().__init__(channels, uncertainty=True, residual=False)
        self.options = {"channels": channels, "widths": [*widths], "head": head, "context": context}
        self.context = context
        self.noise_curve = nn.Buffer(torch.zeros(5, channels, 1, 1))  # a NoiseCurve's fields
        self.trunk = Trunk(channels * (1 + context), widths, upward=True, summed=True)
        self.head = nn.Sequential(
            nn.Conv2d(4 * widths[0], head, 1),
            nn.LeakyReLU(SLOPE),
            nn.Conv2d(head, head, 1),
            nn.LeakyReLU(SLOPE),
        )
        self.output = self.output_layer(head, 1, extra=math.comb(channels, 2))
        self.halo = 2 * self.trunk.halo + 1
        self.alignment = self.trunk.alignment
        self.bytes_per_pixel = 64 * sum(widths[:2])

    def _turned(self, image: Tensor, turns: int) -> Tensor:
        turned = image.rot90(turns, (2, 3))
        if not self.context:
            return turned
        others = F.pad(turned[:, self.channels :], (0, 0, -_CONTEXT_LEAD, _CONTEXT_LEAD))
        return torch.cat([turned[:, : self.channels], others], 1)

    def forward(self, image: Tensor) -> Outputs:
        turned = [self._turned(image, turns) for turns in range(4)]
        if image.shape[2] == image.shape[3]:
            above = shift_down(self.trunk(torch.cat(turned))).chunk(4)
        else:
            above = tuple(shift_down(self.trunk(one)) for one in turned)
        features = torch.cat([part.rot90(-turns, (2, 3)) for turns, part in enumerate(above)], 1)
        return self.outputs(image, self.output(self.head(features)))
