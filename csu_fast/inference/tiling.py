"""Running a network over images of any size, with the result it gives on them whole."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast.inference.devices import free_memory
from csu_fast.networks import Network

# Halos cost little at these sizes, and a container may own less memory than the machine reports.
_MOST_BYTES = {"cpu": 2**29, "cuda": 2**33}


def pixels_that_fit(network: Network, device: torch.device) -> int:
    """How many pixels to put through the network at once."""
    return min(free_memory(device) // 2, _MOST_BYTES[device.type]) // network.bytes_per_pixel


def round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def run_tiled(
    function: Callable[[Tensor], Tensor],
    images: Tensor,
    network: Network,
    device: torch.device,
    tile: int | None = None,
) -> Tensor:
    """Applies `function`, which has the geometry of `network`, to tiles of `images` on `device`.

    `tile` is the side of the part that each pass keeps; by default, what fits in memory.
    """
    height, width = images.shape[2:]
    alignment, halo = network.alignment, round_up(network.halo, network.alignment)
    if height % alignment or width % alignment:
        images = F.pad(images, (0, -width % alignment, 0, -height % alignment), mode="replicate")
    if tile is None:
        pixels = pixels_that_fit(network, device) // len(images)
        fits = images[0, 0].numel() <= pixels
        tile = max(height, width) if fits else max(math.isqrt(pixels) - 2 * halo, halo)
    result = torch.empty_like(images)
    for rows, kept_rows, rows_within in _spans(images.shape[2], tile, halo, alignment):
        for columns, kept_columns, columns_within in _spans(images.shape[3], tile, halo, alignment):
            output = function(images[:, :, rows, columns].to(device))
            result[:, :, kept_rows, kept_columns] = output[:, :, rows_within, columns_within]
    return result[:, :, :height, :width]


def _spans(length: int, tile: int, halo: int, alignment: int) -> Iterator[tuple[slice, ...]]:
    """Along one axis: what a tile reads, what it keeps, and where that lies within the tile."""
    step = round_up(math.ceil(length / math.ceil(length / tile)), alignment)
    for start in range(0, length, step):
        stop, first = min(start + step, length), max(start - halo, 0)
        yield slice(first, stop + halo), slice(start, stop), slice(start - first, stop - first)
