"""The masks of Noise2Void, N2V2 and structN2V."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from csu_fast.ops.checks import IMAGE_DTYPES, check_seed, check_tensor
from csu_fast.ops.philox import below, sample_draws, seed_tensor
from csu_fast.ops.registry import register

MOST_WINDOW_PIXELS = 11**3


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


def _grid(sides: Sequence[int], device: torch.device) -> Tensor:
    return torch.cartesian_prod(*(torch.arange(side, device=device) for side in sides))


def _reference(
    images: Tensor,
    seed: Tensor,
    footprint: Tensor | None,
    box: list[int],
    window: list[int],
    median: bool,
) -> tuple[Tensor, Tensor]:
    volumes, device = _as_volumes(images), images.device
    count, _, *sides = volumes.shape
    limits, boxes = torch.tensor(sides, device=device), torch.tensor(box, device=device)
    pitches = torch.tensor([sides[1] * sides[2], sides[2], 1], device=device)

    def locate(points: Tensor) -> tuple[Tensor, Tensor]:
        inside = ((points >= 0) & (points < limits)).all(-1)
        return (points * pitches).sum(-1).where(inside, 0), inside

    def flags(samples: Tensor, points: Tensor) -> Tensor:
        number, inside = locate(points)
        marked = torch.zeros(count, math.prod(sides), dtype=torch.bool, device=device)
        marked[samples.expand_as(number)[inside], number[inside]] = True
        return marked

    corners = (
        _grid([-(-side // step) for side, step in zip(sides, box, strict=True)], device) * boxes
    )
    samples = torch.arange(count, device=device)[:, None]
    words = sample_draws(seed, samples, 2 * locate(corners)[0])
    spots = hidden = flags(samples, corners + below(torch.stack(words[:3], -1), boxes))
    if footprint is not None:
        stencil = footprint.reshape((1, *footprint.shape)[-3:])
        offsets = stencil.nonzero() - torch.tensor(stencil.shape, device=device) // 2
        found = spots.view(count, *sides).nonzero()
        hidden = spots | flags(found[:, :1], found[:, None, 1:] + offsets)

    found = hidden.view(count, *sides).nonzero()
    samples, own = found[:, :1], locate(found[:, 1:])[0]
    near, inside = locate(
        found[:, None, 1:] + _grid(window, device) - torch.tensor(window, device=device) // 2
    )
    visible = inside & ~hidden[samples, near]
    pixels = volumes.flatten(2)
    if median:
        fills = pixels[samples, :, near].where(visible[..., None], torch.nan).nanmedian(1).values
        fills = fills.where(~fills.isnan(), 0)
    else:
        size = math.prod(window)
        tries = below(torch.cat(sample_draws(seed, samples, 2 * own[:, None] + 1), 1), size)
        tries = torch.cat(
            [tries[:, :3], (tries[:, 3:] + torch.arange(size, device=device)) % size], 1
        )
        place = tries.gather(1, visible.gather(1, tries).byte().argmax(1, keepdim=True))
        fills = pixels[samples, :, near.gather(1, place)][:, 0].where(visible.any(1, True), 0)
    masked = pixels.clone()
    masked[samples[:, 0], :, own] = fills
    return masked.view(images.shape), spots.view(count, 1, *images.shape[2:])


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
