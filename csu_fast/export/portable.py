"""A model as one plain module, from raw intensities to raw intensities."""

import copy
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from csu_fast.methods import METHODS
from csu_fast.methods.base import single_pass
from csu_fast.networks import Network
from csu_fast.noise.calibration import NOISE_AFTER_SCALING, Calibration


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


class Portable(nn.Module):
    """Takes and gives (N, C, H, W). With no `calibration` it measures each image that it gets."""

    def __init__(
        self, network: Network, method: str | None, calibration: Calibration | None
    ) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        self.readout = METHODS[method].readout if method else single_pass
        self.measures = calibration is None
        if calibration is not None:
            self.zero = nn.Buffer(torch.from_numpy(calibration.zero.astype(np.float32)))
            self.unit = nn.Buffer(torch.from_numpy(calibration.unit.astype(np.float32)))
        self.eval().requires_grad_(False)

    def forward(self, noisy: Tensor) -> Tensor:
        zero, unit = _measure(noisy) if self.measures else (self.zero, self.unit)
        images = (noisy - zero) / torch.where(unit > 0, unit, torch.inf)
        height, width = noisy.shape[-2:]
        step = self.network.alignment
        below, right = ((side + step - 1) // step * step - side for side in (height, width))
        result = self.readout(self.network, F.pad(images, (0, right, 0, below), "replicate"))
        return noisy + (F.pad(result, (0, -right, 0, -below)) - images) * unit


def _measure(noisy: Tensor) -> tuple[Tensor, Tensor]:
    """`calibrate`'s zero and unit, in operations that other runtimes have."""
    rows = noisy[..., 2:, :] - 2 * noisy[..., 1:-1, :] + noisy[..., :-2, :]
    power = (rows[..., 2:] - 2 * rows[..., 1:-1] + rows[..., :-2]).square().flatten(2)
    ceiling = power.topk((power.shape[2] + 998) // 1000 + 1).values.amin(2, keepdim=True)
    clipped = torch.where((power > ceiling) & (ceiling > 0), ceiling, power)
    noise = clipped.mean(2, keepdim=True).sqrt() / 6
    return noisy.mean((2, 3), keepdim=True), noise[..., None] / NOISE_AFTER_SCALING
