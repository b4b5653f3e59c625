"""A caller's own denoiser, in the place of one of our networks."""

import copy

from torch import Tensor, nn

from csu_fast.networks.base import WHOLE_IMAGE, Network, Outputs


class Foreign(Network):
    """`module` maps (N, C, H, W) on [0, 1] to the same. Its reach is unknown: it is not tiled."""

    halo = WHOLE_IMAGE
    bytes_per_pixel = 2**11

    def __init__(self, module: nn.Module, channels: int) -> None:
        super().__init__(channels, uncertainty=False, residual=False)
        self.module = copy.deepcopy(module)  # theirs stays on its device, and in its mode

    def forward(self, image: Tensor) -> Outputs:
        result = self.module(image)
        if result.shape != image.shape:
            raise ValueError(f"the module turned shape {(*image.shape,)} into {(*result.shape,)}")
        return result, None
