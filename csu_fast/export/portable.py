"""A model as one plain module, from raw intensities to raw intensities."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from csu_fast.inference.tiling import round_up
from csu_fast.methods import METHODS
from csu_fast.methods.base import single_pass
from csu_fast.networks import Network
from csu_fast.networks.base import WHOLE_IMAGE
from csu_fast.noise.calibration import NOISE_AFTER_SCALING, Calibration
from csu_fast.noise.stacks import CONTEXT


class Example(NamedTuple):
    """An input of an export, and what csu_fast itself makes of it."""

    noisy: NDArray
    denoised: NDArray

    @property
    def tolerance(self) -> float:
        """For rounding: a little of what was removed, and a few steps of float32."""
        removed, largest = abs(self.noisy - self.denoised).max(), abs(self.noisy).max()
        return float(1e-3 * removed + 1e-5 * largest)

    @property
    def for_tracing(self) -> Tensor:
        """A batch of two, since tracing would take a size of one to be fixed."""
        return torch.from_numpy(np.concatenate([self.noisy] * 2))


def tile_halo(network: Network) -> int:
    """Tiles then start on the network's grid. Zero if no halo would be enough."""
    return 0 if network.halo == WHOLE_IMAGE else round_up(network.halo, network.alignment)


class Portable(nn.Module):
    """Takes and gives (N, C, H, W), or (N, C, Z, H, W) if its network looks at neighbouring planes.

    With no `calibration` it measures each of the N images that it gets.
    """

    def __init__(
        self, network: Network, config: dict[str, Any], calibration: Calibration | None
    ) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.readout = METHODS[method].readout if (method := config.get("readout")) else single_pass
        self.keeps_mean = config.get("keeps_mean", False)
        self.measures = calibration is None
        if calibration is not None:
            self.zero = nn.Buffer(torch.tensor(calibration.zero[..., None], dtype=torch.float32))
            self.unit = nn.Buffer(torch.tensor(calibration.unit[..., None], dtype=torch.float32))
        self.eval().requires_grad_(False)

    def forward(self, noisy: Tensor) -> Tensor:
        stack = noisy if self.network.context else noisy.unsqueeze(2)
        zero, unit = _measure(stack) if self.measures else (self.zero, self.unit)
        images = (stack - zero) / torch.where(unit > 0, unit, torch.inf)
        inputs = _with_context(images) if self.network.context else images
        planes = self._denoise(inputs.transpose(1, 2).flatten(0, 1))
        correction = planes.reshape(images.transpose(1, 2).shape).transpose(1, 2) - images
        if self.keeps_mean:
            correction = correction - correction.mean((3, 4), keepdim=True)
        return noisy + (correction * unit).reshape(noisy.shape)

    def _denoise(self, planes: Tensor) -> Tensor:
        step = self.network.alignment
        below, right = ((side + step - 1) // step * step - side for side in planes.shape[2:])
        result = self.readout(self.network, F.pad(planes, (0, right, 0, below), "replicate"))
        return F.pad(result, (0, -right, 0, -below))


def _with_context(stack: Tensor) -> Tensor:
    """Planes past the ends are zeros."""
    return torch.cat([stack, *(_shifted(stack, distance) for distance in CONTEXT)], dim=1)


def _shifted(stack: Tensor, distance: int) -> Tensor:
    if distance > 0:
        return F.pad(stack, (0, 0, 0, 0, 0, distance))[:, :, distance:]
    return F.pad(stack, (0, 0, 0, 0, -distance, 0))[:, :, :distance]


def _measure(stack: Tensor) -> tuple[Tensor, Tensor]:
    """`calibrate`'s zero and unit for white noise, in operations that other runtimes have."""
    rows = stack[..., 2:, :] - 2 * stack[..., 1:-1, :] + stack[..., :-2, :]
    power = (rows[..., 2:] - 2 * rows[..., 1:-1] + rows[..., :-2]).square().flatten(2)
    ceiling = power.topk((power.shape[2] + 999) // 1000).values.amin(2, keepdim=True)
    clipped = torch.where((power > ceiling) & (ceiling > 0), ceiling, power)
    noise = clipped.mean(2)[..., None, None, None].sqrt() / 6
    return stack.mean((2, 3, 4), keepdim=True), noise / NOISE_AFTER_SCALING
