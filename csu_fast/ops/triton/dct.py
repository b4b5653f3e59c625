"""DCT masking of patches: one program keeps a plane's coefficients in registers for all bands."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _basis(length: tl.tensor, SIDE: tl.constexpr) -> tl.tensor:
    u, x = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
    # Reduced to [-π, π) in integers, where the cosine is accurate.
    steps = (u * (2 * x + 1) + 2 * length) % (4 * length) - 2 * length
    scale = tl.sqrt(tl.where(u == 0, 1.0, 2.0) / length)
    return tl.where(
        (u < length) & (x < length), scale * tl.cos(steps * 1.5707963267948966 / length), 0.0
    )


@triton.jit
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, input_precision="tf32x3")


@triton.jit
def mask_kernel(
    images: tl.tensor,
    limits: tl.tuple,
    masked: tl.tensor,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    sample_stride: tl.tensor,
    channel_stride: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    BANDS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    plane = tl.program_id(0).to(tl.int64)
    y, x = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    inside = (y < height) & (x < width)
    images += plane // channels * sample_stride + plane % channels * channel_stride
    at = y.to(tl.int64) * row_stride + x.to(tl.int64) * column_stride
    pixels = tl.load(images + at, mask=inside, other=0.0).to(tl.float32)
    down, across = _basis(height, ROWS), _basis(width, COLUMNS)
    coefficients = _product(_product(down, pixels), tl.trans(across))
    for band in range(BANDS):
        # The limits are arguments: a tensor would have to outlive any CUDA graph that reads it.
        low, high = 0, 0
        for number in tl.static_range(BANDS):
            low = tl.where(band == number, limits[number][0], low)
            high = tl.where(band == number, limits[number][1], high)
        kept = tl.where((y * y + x * x >= low) & (y * y + x * x <= high), 0.0, coefficients)
        result = _product(_product(tl.trans(down), kept), across)
        first = (plane + band * tl.num_programs(0).to(tl.int64)) * height * width
        tl.store(masked + first + y * width + x, result.to(masked.dtype.element_ty), mask=inside)


def mask_patches(images: Tensor, limits: tuple[tuple[int, int], ...], masked: Tensor) -> None:
    """Fills `masked`, which is contiguous."""
    count, channels, height, width = images.shape
    rows, columns = (max(triton.next_power_of_2(side), 16) for side in (height, width))
    with torch.cuda.device_of(images):
        mask_kernel[(count * channels,)](
            images,
            limits,
            masked,
            channels,
            height,
            width,
            *images.stride(),
            BANDS=len(limits),
            ROWS=rows,
            COLUMNS=columns,
            num_warps=8 if rows * columns > 1024 else 4,
        )
