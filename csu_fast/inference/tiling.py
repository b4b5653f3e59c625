"""Running a denoiser over images of any size, with the result it gives on them whole."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast.inference.devices import free_memory
from csu_fast.inference.transfers import through_device

# Halos cost little at these sizes, and a container may own less memory than the machine reports.
_MOST_BYTES = {"cpu": 2**29, "cuda": 2**33}


class Geometry(Protocol):
    """As a `Network` has them."""

    channels: int
    halo: int
    alignment: int
    bytes_per_pixel: int


class _Span(NamedTuple):
    """Along one axis: what a tile reads, what it keeps, and where that lies within the tile."""

    read: slice
    kept: slice
    within: slice

    @property
    def length(self) -> int:
        return self.read.stop - self.read.start


def pixels_that_fit(denoiser: Geometry, device: torch.device) -> int:
    """How many pixels to put through the denoiser at once."""
    return min(free_memory(device) // 2, _MOST_BYTES[device.type]) // denoiser.bytes_per_pixel


def round_up(value: int, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def run_tiled(
    function: Callable[[Tensor], Tensor],
    images: Tensor,
    denoiser: Geometry,
    device: torch.device,
    tile: int | None = None,
) -> Tensor:
    """Applies `function`, which has the geometry of `denoiser`, to tiles of `images` on `device`.

    `tile` is the side of the part that an inner pass keeps; by default, what fits in memory. If the
    device runs out all the same, it starts again with less at a time.
    """
    height, width = images.shape[2:]
    alignment, halo = denoiser.alignment, round_up(denoiser.halo, denoiser.alignment)
    if height % alignment or width % alignment:
        images = F.pad(images, (0, -width % alignment, 0, -height % alignment), mode="replicate")
    pixels, longest = pixels_that_fit(denoiser, device), max(images.shape[2:])
    while True:
        fitting = (
            longest if images[0, 0].numel() <= pixels else max(math.isqrt(pixels) - 2 * halo, halo)
        )
        spans = [list(_spans(side, tile or fitting, halo, alignment)) for side in images.shape[2:]]
        try:
            return _run(function, images, denoiser, spans, pixels, device)[:, :, :height, :width]
        except torch.OutOfMemoryError:
            if pixels <= (3 * halo) ** 2:
                raise
            pixels, tile = min(pixels, images[:, 0].numel()) // 2, None


def _run(
    function: Callable[[Tensor], Tensor],
    images: Tensor,
    denoiser: Geometry,
    spans: list[list[_Span]],
    pixels: int,
    device: torch.device,
) -> Tensor:
    tiles = list(itertools.product(range(len(images)), spans[0], spans[1]))
    count = max(pixels // math.prod(along[0].length for along in spans), 1)
    batches = [tiles[start : start + count] for start in range(0, len(tiles), count)]
    inputs = (torch.stack([images[n, :, y.read, x.read] for n, y, x in batch]) for batch in batches)
    result = images.new_empty(len(images), denoiser.channels, *images.shape[2:])
    for batch, outputs in zip(batches, through_device(function, inputs, device), strict=True):
        for (n, y, x), output in zip(batch, outputs, strict=True):
            result[n, :, y.kept, x.kept] = output[:, y.within, x.within]
    return result


def _spans(length: int, tile: int, halo: int, alignment: int) -> Iterator[_Span]:
    """All read the same length, since the engine makes a plan for each shape."""
    inner = length - 2 * halo
    if inner <= tile:
        yield _Span(*[slice(0, length)] * 3)
        return
    step = round_up(math.ceil(inner / math.ceil(inner / tile)), alignment)
    cuts = [0, *range(halo + step, length - halo, step), length]
    for start, stop in itertools.pairwise(cuts):
        first = min(max(start - halo, 0), inner - step)
        read = slice(first, first + step + 2 * halo)
        yield _Span(read, slice(start, stop), slice(start - first, stop - first))
