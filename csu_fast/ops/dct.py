"""Removing bands of an image's discrete cosine transform."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from csu_fast.ops.checks import check_images, widened
from csu_fast.ops.registry import register

Bands = Sequence[tuple[float, float | None]]

# The longest side for matrix products; past it an FFT is quicker. The CPU's is measured. The
# GPU's is what one Triton program holds in registers.
LONGEST_FOR_MATRICES = {"cpu": 512, "cuda": 64}


def dct_mask(images: Tensor, bands: Bands) -> Tensor:
    """(bands, N, C, H, W): the images with each band of their orthonormal DCT-II removed in turn.

    A band ``(low, high)`` holds the coefficients with ``low ≤ ρ ≤ high``, where
    ``ρ = √(u² + v²) / √(H² + W²)``. A `high` of None means no limit. Nothing is clipped.
    """
    return _op(images, _edges(bands))


def _edges(bands: Bands) -> list[float]:
    return [
        edge for low, high in bands for edge in (float(low), 1.0 if high is None else float(high))
    ]


@functools.lru_cache(256)
def _limits(edges: tuple[float, ...], height: int, width: int) -> tuple[tuple[int, int], ...]:
    """The least and greatest u² + v² of each band. In decimals, so that 0.1 means a tenth."""
    squares = [Fraction(str(min(edge, 1.0))) ** 2 * (height**2 + width**2) for edge in edges]
    return tuple(zip(map(math.ceil, squares[::2]), map(math.floor, squares[1::2]), strict=True))


def dct_basis(length: int, like: Tensor) -> Tensor:
    index = torch.arange(length, device=like.device)
    steps = index[:, None] * (2 * index + 1) % (4 * length)
    basis = (steps.to(like.dtype) * (math.pi / (2 * length))).cos() * math.sqrt(2 / length)
    return torch.where(index[:, None] == 0, basis / math.sqrt(2), basis)


def _reference(images: Tensor, edges: Sequence[float]) -> Tensor:
    wide, (height, width) = widened(images), images.shape[2:]
    down, across = dct_basis(height, wide), dct_basis(width, wide)
    coefficients = down @ wide @ across.T
    u, v = (torch.arange(side, device=images.device) for side in (height, width))
    squares = u[:, None] ** 2 + v**2
    removed = [
        (squares >= low) & (squares <= high) for low, high in _limits(tuple(edges), height, width)
    ]
    return (down.T @ (coefficients * ~torch.stack(removed)[:, None, None]) @ across).to(
        images.dtype
    )


def dct_mask_reference(images: Tensor, bands: Bands) -> Tensor:
    return _reference(images, _edges(bands))


def _allocate(images: Tensor, edges: Sequence[float]) -> tuple[Tensor]:
    check_images(images=images)
    pairs = zip(edges[::2], edges[1::2], strict=False)
    if not edges or len(edges) % 2 or not all(0 <= low <= high for low, high in pairs):
        raise ValueError(f"bands must be one or more (low, high) with 0 ≤ low ≤ high, not {edges}")
    return (images.new_empty((len(edges) // 2, *images.shape)),)


def _launch(
    kernels: Any, context: Any, images: Tensor, edges: Sequence[float], masked: Tensor
) -> None:
    height, width = images.shape[2:]
    limits = _limits(tuple(edges), height, width)
    if max(height, width) > LONGEST_FOR_MATRICES[images.device.type]:
        _through_fft(kernels, context, images, limits, masked)
    elif images.is_cuda:
        from csu_fast.ops.triton.dct import mask_patches

        mask_patches(images, limits, masked)
    else:
        kernels.dct_mask(context, images, limits, masked)


def _through_fft(kernels: Any, context: Any, images: Tensor, limits: Any, masked: Tensor) -> None:
    reordered = images.new_empty(images.shape, dtype=torch.float32)
    kernels.dct_reorder(context, images, False, reordered)
    spectrum = torch.fft.rfft2(reordered.flatten(0, 1)).contiguous()
    kept = torch.empty_like(spectrum)
    for band, result in zip(limits, masked, strict=True):
        kernels.dct_mask_spectrum(
            context, torch.view_as_real(spectrum), images.shape[3], band, torch.view_as_real(kept)
        )
        restored = torch.fft.irfft2(kept, images.shape[2:]).unflatten(0, images.shape[:2])
        kernels.dct_reorder(context, restored, True, result)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.edges = inputs[1]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
    """Each mask is a projection, and so its own adjoint."""
    parts = (_op(widened(one), ctx.edges[2 * n : 2 * n + 2])[0] for n, one in enumerate(gradient))
    return functools.reduce(torch.add, parts), None


_op: Any = register(
    "dct_mask(Tensor images, float[] edges) -> Tensor",
    allocate=_allocate,
    reference=_reference,
    launch=_launch,
    save=_save,
    backward=_differentiate,
)
