"""The masks of Noise2Void, N2V2 and structN2V."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast.ops.checks import IMAGE_DTYPES, check_seed, check_tensor
from csu_fast.ops.philox import below, sample_draws, seed_tensor
from csu_fast.ops.registry import register

MOST_WINDOW_PIXELS = 11**3

_Points = Sequence[Tensor]  # their planes, rows and columns


def blind_spot_mask(
    images: Tensor,
    seed: int | Tensor,
    *,
    share: float = 0.002,
    window: int = 11,
    median: bool = False,
    footprint: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Hides scattered pixels. Returns the masked images, and the spots as a one-channel mask.

    A hidden pixel is filled from pixels that are not hidden, so no spot's value is left anywhere
    in the result. Channels share their spots. No gradient flows back.

    Args:
        images: (N, C, H, W) or (N, C, D, H, W).
        seed: see `sample_patches`.
        share: of the pixels. There is one spot in each box of about 1 / share pixels.
        window: the odd side of the block that fills come from. At most 35, or 11 for volumes.
        median: fill with the window's median (N2V2), not with a random pixel of it.
        footprint: boolean, with an odd side for each image axis. Centred on each spot, it hides
            the pixels whose noise is correlated with the spot's (structN2V).
    """
    box, windows = _geometry(images, share, window)
    return _op(images.detach(), seed_tensor(seed, images.device), footprint, box, windows, median)


def _geometry(images: Tensor, share: float, window: int) -> tuple[list[int], list[int]]:
    """The box and the window, as volumes."""
    if not 0 < share <= 1:
        raise ValueError(f"share must be above 0 and at most 1, not {share}")
    axes = 3 if images.ndim == 5 else 2
    flat = [1] * (3 - axes)
    return flat + [round(share ** (-1 / axes))] * axes, flat + [window] * axes


def _as_volumes(images: Tensor) -> Tensor:
    return images if images.ndim == 5 else images.unsqueeze(2)


def _grid(sides: Sequence[int], device: torch.device) -> _Points:
    return torch.cartesian_prod(*(torch.arange(side, device=device) for side in sides)).unbind(1)


def _around(points: _Points, sides: Sequence[int]) -> _Points:
    """A block about each point, along a new last axis."""
    steps = zip(points, _grid(sides, points[0].device), sides, strict=True)
    return [centre[..., None] + step - side // 2 for centre, step, side in steps]


def _reference(
    images: Tensor,
    seed: Tensor,
    footprint: Tensor | None,
    box: list[int],
    window: list[int],
    median: bool,
) -> tuple[Tensor, Tensor]:
    """No shape depends on a value, so that a CUDA graph can hold it. Instead, all that lies outside
    the image goes to one spare pixel after the last.
    """
    volumes, device = _as_volumes(images), images.device
    count, _, *sides = volumes.shape
    samples, spare = torch.arange(count, device=device)[:, None], math.prod(sides)

    def locate(points: _Points) -> Tensor:
        z, y, x = points
        inside = torch.stack([(at >= 0) & (at < n) for at, n in zip(points, sides, strict=True)])
        return ((z * sides[1] + y) * sides[2] + x).where(inside.all(0), spare)

    def flags(numbers: Tensor) -> Tensor:
        return numbers.new_zeros(count, spare + 1, dtype=torch.bool).scatter_(1, numbers, True)

    boxes = _grid([-(-side // step) for side, step in zip(sides, box, strict=True)], device)
    corners = [at * step for at, step in zip(boxes, box, strict=True)]
    words = sample_draws(seed, samples, 2 * locate(corners))
    points = [at + below(word, step) for at, word, step in zip(corners, words, box, strict=False)]
    own = locate(points)
    spots = flags(own)
    if footprint is not None:
        centre = torch.arange(footprint.numel(), device=device) == footprint.numel() // 2
        hides = (own < spare)[..., None] & (footprint.flatten() | centre)
        points = [at.flatten(1) for at in _around(points, (1, *footprint.shape)[-3:])]
        own = locate(points).where(hides.flatten(1), spare)

    near, owners = locate(_around(points, window)), samples[..., None]
    visible = (near < spare) & ~flags(own)[owners, near]
    pixels = F.pad(volumes.flatten(2), (0, 1))
    if median:
        fills = pixels[owners, :, near].where(visible[..., None], torch.nan).nanmedian(2).values
        fills = fills.where(~fills.isnan(), 0)
    else:
        size = math.prod(window)
        tries = below(torch.stack(sample_draws(seed, samples, 2 * own + 1), 2), size)
        in_order = (tries[..., 3:] + torch.arange(size, device=device)) % size
        tries = torch.cat([tries[..., :3], in_order], 2)
        place = tries.gather(2, visible.gather(2, tries).byte().argmax(2, keepdim=True))
        fills = pixels[samples, :, near.gather(2, place)[..., 0]].where(visible.any(2, True), 0)
    pixels[samples, :, own] = fills
    return pixels[..., :-1].view(images.shape), spots[:, :-1].view(count, 1, *images.shape[2:])


def blind_spot_mask_reference(
    images: Tensor,
    seed: int | Tensor,
    *,
    share: float = 0.002,
    window: int = 11,
    median: bool = False,
    footprint: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    seed = seed_tensor(seed, images.device)
    return _reference(images, seed, footprint, *_geometry(images, share, window), median)


def _allocate(
    images: Tensor,
    seed: Tensor,
    footprint: Tensor | None,
    box: list[int],
    window: list[int],
    _: bool,
) -> tuple[Tensor, Tensor]:
    if images.ndim not in (4, 5):
        raise ValueError(f"images must have shape (N, C, [D,] H, W), not {tuple(images.shape)}")
    check_tensor("images", images, images.shape, images.device, IMAGE_DTYPES)
    check_seed(seed, images)
    if len(box) != 3 or not 0 < min(box) <= max(box) < 2**31:
        raise ValueError(f"share is too small: it makes boxes of {box}")
    odd = len(window) == 3 and all(side > 0 and side % 2 for side in window)
    if not odd or not 1 < math.prod(window) <= MOST_WINDOW_PIXELS:
        raise ValueError(f"window must be odd, from 3 to 35 (11 for volumes), not {max(window)}")
    if footprint is not None:
        check_tensor("footprint", footprint, footprint.shape, images.device, (torch.bool,))
        if footprint.ndim != images.ndim - 2 or any(side % 2 == 0 for side in footprint.shape):
            raise ValueError(
                f"footprint needs an odd side for each image axis, not {tuple(footprint.shape)}"
            )
    spots = images.new_empty((images.shape[0], 1, *images.shape[2:]), dtype=torch.bool)
    return torch.empty_like(images), spots


def _launch(
    kernels: Any, context: Any, images: Tensor, seed: Tensor, footprint: Any, *rest: Any
) -> None:
    *options, masked, spots = rest
    spots = hidden = spots if images.ndim == 4 else spots.squeeze(1)
    if footprint is not None:
        footprint, hidden = footprint.reshape((1, *footprint.shape)[-3:]), torch.empty_like(spots)
    kernels.blind_spot_mask(
        context, _as_volumes(images), seed, footprint, *options, _as_volumes(masked), spots, hidden
    )


_op = register(
    "blind_spot_mask(Tensor images, Tensor seed, Tensor? footprint, int[] box, int[] window,"
    " bool median) -> (Tensor, Tensor)",
    allocate=_allocate,
    reference=_reference,
    launch=_launch,
)
