"""A 3×3 convolution with its bias and leaky ReLU, as one implicit matrix product."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def convolution_kernel(
    images: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    results: tl.tensor,
    slope: tl.tensor,
    pixels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    PIXELS: tl.constexpr,
    DEPTH: tl.constexpr,
    BREADTH: tl.constexpr,
) -> None:
    pixel = tl.program_id(0).to(tl.int64) * PIXELS + tl.arange(0, PIXELS)
    outputs = tl.program_id(1) * BREADTH + tl.arange(0, BREADTH)
    sample, y, x = pixel // (rows * columns), pixel // columns % rows - top, pixel % columns - left
    sums = tl.zeros((PIXELS, BREADTH), tl.float32)
    for step in range(9 * ((INPUTS + DEPTH - 1) // DEPTH)):
        tap, inputs = step % 9, step // 9 * DEPTH + tl.arange(0, DEPTH)
        row, column = y + tap // 3, x + tap % 3
        inside = (pixel < pixels) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        at = ((sample * height + row) * width + column)[:, None] * INPUTS + inputs[None, :]
        seen = tl.load(images + at, mask=inside[:, None] & (inputs < INPUTS)[None, :], other=0.0)
        taps = tl.load(
            weights + (outputs[None, :] * 9 + tap) * INPUTS + inputs[:, None],
            mask=(inputs < INPUTS)[:, None] & (outputs < OUTPUTS)[None, :],
            other=0.0,
        )
        sums = tl.dot(seen, taps, sums, input_precision="tf32x3")
    sums += tl.load(biases + outputs, mask=outputs < OUTPUTS, other=0.0).to(tl.float32)[None, :]
    tl.store(
        results + pixel[:, None] * OUTPUTS + outputs[None, :],
        tl.where(sums > 0, sums, sums * slope).to(results.dtype.element_ty),
        mask=(pixel < pixels)[:, None] & (outputs < OUTPUTS)[None, :],
    )


def blocks_for(inputs: int, outputs: int) -> dict[str, int]:
    depth, breadth = (min(max(triton.next_power_of_2(n), 16), 64) for n in (inputs, outputs))
    return {
        "INPUTS": inputs,
        "OUTPUTS": outputs,
        "PIXELS": 128,
        "DEPTH": min(depth, 32),
        "BREADTH": breadth,
    }


def convolve(
    images: Tensor, weight: Tensor, bias: Tensor, padding: tuple[int, int], slope: float
) -> Tensor:
    """All of one dtype. The result is channels-last."""
    images, weight = (one.permute(0, 2, 3, 1).contiguous() for one in (images, weight))
    count, height, width, inputs = images.shape
    rows, columns = height + 2 * padding[0] - 2, width + 2 * padding[1] - 2
    shape = count, len(weight), rows, columns
    results = torch.empty(
        shape, dtype=images.dtype, device=images.device, memory_format=torch.channels_last
    )
    blocks, pixels = blocks_for(inputs, len(weight)), count * rows * columns
    grid = triton.cdiv(pixels, blocks["PIXELS"]), triton.cdiv(len(weight), blocks["BREADTH"])
    sizes = pixels, height, width, rows, columns, *padding
    with torch.cuda.device_of(images):
        convolution_kernel[grid](
            images, weight, bias.contiguous(), results, float(slope), *sizes, **blocks
        )
    return results
