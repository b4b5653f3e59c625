"""Cutting batches from tiles, on the training device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from csu_fast import ops
from csu_fast.noise.filtering import correlate
from csu_fast.ops.philox import derived_seed

_SHARE_OF_DEVICE_MEMORY = 1 / 8


@dataclass(frozen=True)
class Layers:
    """Tiles on the host, (tiles, channels, side, side), under the names of a `Batch`'s fields."""

    tiles: dict[str, Tensor]
    extents: Tensor  # (tiles, 2): the part of each tile that holds an image
    transpose: bool = True  # whether rows may become columns
    # The power and basis of each `Correlation`, by the number that the layer "noise" holds.
    correlations: tuple[Tensor, Tensor] | None = None


class Feed:
    """Holds the tiles on the device. If they do not fit, it holds a window of them, and each step
    replaces one from pinned memory. The window's place depends on the step's number alone.
    """

    def __init__(self, layers: Layers, device: torch.device, most_bytes: int | None = None) -> None:
        self._names = list(layers.tiles)
        self._channels = [tiles.shape[1] for tiles in layers.tiles.values()]
        host = torch.cat(list(layers.tiles.values()), dim=1), layers.extents
        if most_bytes is None and device.type == "cuda":
            most_bytes = int(
                torch.cuda.get_device_properties(device).total_memory * _SHARE_OF_DEVICE_MEMORY
            )
        slots = max((most_bytes or host[0].nbytes) // host[0][0].nbytes, 1)
        self._host: tuple[Tensor, ...] = ()
        if slots < len(host[0]):
            order = torch.randperm(len(host[0]), generator=torch.Generator().manual_seed(0))
            self._host = tuple(
                one[order].pin_memory() if device.type == "cuda" else one[order] for one in host
            )
            host = self._host[0][:slots].clone(), self._host[1][:slots].clone()
        self.tiles, self.extents = (one.to(device) for one in host)
        self._replaced, self._transpose = 0, layers.transpose
        self._correlations = [table.to(device) for table in layers.correlations or ()]

    def advance_to(self, step: int) -> None:
        slots = len(self.tiles)
        for number in range(max(self._replaced, step - slots), step if self._host else 0):
            for window, host in zip((self.tiles, self.extents), self._host, strict=True):
                window[number % slots].copy_(host[(slots + number) % len(host)], non_blocking=True)
        self._replaced = step

    def patches(self, count: int, size: int, seed: Tensor, transpose: bool) -> dict[str, Tensor]:
        cut = ops.sample_patches(
            self.tiles,
            count,
            size,
            seed,
            extents=self.extents,
            transpose=transpose and self._transpose,
        )
        layers = dict(zip(self._names, cut.split(self._channels, dim=1), strict=True))
        if self._correlations:
            numbers = layers["noise"][:, 0, 0, 0].long()
            power, basis = (table[numbers] for table in self._correlations)
            white = ops.add_noise(torch.zeros_like(layers["noisy"]), derived_seed(seed, 32), 1.0)
            layers["noise"] = correlate(white, power, basis, 0.5)
        return layers
