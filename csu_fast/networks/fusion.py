"""Networks that merge a denoiser's results for several manipulations of one image.

Their input holds the results one after another, as channels.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from csu_fast import ops
from csu_fast.networks.base import WHOLE_IMAGE, Network, Outputs

# Modes 0 to 7 are the flips and rotations, and 8 to 12 each remove a band of the DCT.
BRANCHES = {"sm": range(8), "fm": (0, *range(8, 13)), "joint": range(13)}
MASKS: dict[str, list[tuple[float, float | None]]] = {
    "report": [(0.1, None), (0.3, None), (0.5, None), (0.4, 0.5), (0.5, 0.9)],
    "released": [(0.1, 0.2), (0.3, 0.4), (0.5, 0.6), (0.4, None), (0.8, None)],
}
ATTENTIONS = "dual", "spatial", "channel"
_DISAGREEMENT_GAIN = 16  # branches differ by about a quarter of the noise, which is 0.25


class AttentionFusion(Network):
    """The ensemble-fusion report's: weights for each pixel, for each image, or both."""

    def __init__(
        self,
        channels: int,
        attention: str = "dual",
        branches: str = "joint",
        masks: str = "report",
        width: int = 64,
    ) -> None:
        super().__init__(channels, uncertainty=False, residual=False)
        for value, known in (attention, ATTENTIONS), (branches, BRANCHES), (masks, MASKS):
            if value not in known:
                raise ValueError(f"{value!r} is not {' or '.join(known)}")
        names = "channels", "attention", "branches", "masks", "width"
        self.options = dict(zip(names, (channels, attention, branches, masks, width), strict=True))
        self.branches, self.masks = branches, masks
        count, self.paths = channels * len(BRANCHES[branches]), nn.ModuleDict()
        if attention != "channel":
            self.paths["spatial"] = spatial = nn.Sequential()
            for inputs, outputs in pairwise([count, *[width] * 4, count]):
                convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
                spatial.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU()])
        if attention != "spatial":
            self.paths["channel"] = _ImageWeights(count)
        self.merge = nn.Conv2d(2 * count, channels, 1, bias=False) if attention == "dual" else None
        if self.merge is not None:
            # It starts as the branches' mean. The report's random start spends epochs finding that.
            own = torch.eye(channels).repeat(1, 2 * len(BRANCHES[branches]))
            self.merge.weight.data[:, :, 0, 0] = own * channels / 2
        self.halo = 5 if (attention, branches) == ("spatial", "sm") else WHOLE_IMAGE
        self.bytes_per_pixel = 16 * (width + count)

    def forward(self, results: Tensor) -> Outputs:
        logits = [path(results).float() for path in self.paths.values()]
        if self.merge is None:
            stacks = (
                x.unflatten(1, (-1, self.channels)).transpose(0, 1) for x in (results, *logits)
            )
            return ops.softmax_weighted_sum(*stacks), None
        # The image itself stays in float32 under mixed precision.
        weights = self.merge.weight.chunk(2, dim=1)
        shares = sum(w * one.softmax(1)[:, None] for w, one in zip(weights, logits, strict=True))
        return (shares * results[:, None]).sum(2), None


class _ImageWeights(nn.Sequential):
    def __init__(self, count: int) -> None:
        super().__init__(nn.Linear(count, 2 * count), nn.ReLU(), nn.Linear(2 * count, count))

    def forward(self, results: Tensor) -> Tensor:
        return super().forward(results.mean((2, 3)))[:, :, None, None]


class Blend(Network):
    """Ours. It has few enough weights to learn from noisy images, and its result always lies
    among its branches': the 8 flips, and any blind-spot teacher's.
    """

    halo = 1

    def __init__(self, channels: int, teacher: bool = False, width: int = 8) -> None:
        super().__init__(channels, uncertainty=False, residual=False)
        self.options = {"channels": channels, "teacher": teacher, "width": width}
        count, last = 8 + teacher, nn.Conv2d(width, 8 + teacher, 1)
        self.layers = nn.Sequential(nn.Conv2d(count, width, 3, padding=1), nn.ReLU(), last)
        assert last.bias is not None
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.bytes_per_pixel = 32 * count * channels

    def forward(self, results: Tensor) -> Outputs:
        branches = results.unflatten(1, (-1, self.channels))
        disagreement = (branches - branches.mean(1, keepdim=True)).square().mean(2).sqrt()
        logits = self.layers(disagreement * _DISAGREEMENT_GAIN).float()[:, :, None]
        return ops.softmax_weighted_sum(branches.transpose(0, 1), logits.transpose(0, 1)), None
