"""Calls that move pixels: views, padding, joining, pooling and resizing."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast.engine import lowering
from csu_fast.engine.graph import Pair
from csu_fast.engine.recording import Deferred, Recorder, Rule, image_shape
from csu_fast.engine.rules.common import pair, worth_deferring


def _axis(dim: Any) -> int | None:
    return dim % 4 if type(dim) is int and -4 <= dim < 4 else None


def _axes(dims: Any) -> tuple[int | None, ...]:
    return tuple(map(_axis, dims if isinstance(dims, tuple | list) else [dims]))


def getitem(recorder: Recorder, image: Any, index: Any) -> Tensor | None:
    if type(image) is not Deferred:
        return None  # a real tensor's view costs nothing
    parts = list(index) if type(index) is tuple else [index]
    if parts and parts[0] is Ellipsis:
        parts[:1] = [slice(None)] * (5 - len(parts))
    parts += [slice(None)] * (4 - len(parts))
    if len(parts) != 4 or not all(type(part) is slice for part in parts):
        return None
    if any(isinstance(end, Tensor) for part in parts for end in (part.start, part.stop, part.step)):
        return None
    ranges = [range(size)[part] for size, part in zip(image.sizes, parts, strict=True)]
    if not all(ranges) or ranges[1].step != 1 or min(one.step for one in ranges) < 0:
        return None
    view = recorder.record(lowering.select, tuple(map(len, ranges)), (image,), *ranges)  # type: ignore[arg-type]
    view.view_of = image, index
    view.aliased = image.aliased = True
    return view


def split(recorder: Recorder, tensor: Any, split_size: Any, dim: Any = 0) -> Any:
    if type(tensor) is not Deferred or (axis := _axis(dim)) is None:
        return None
    length = tensor.sizes[axis]
    if type(split_size) is int and split_size > 0:
        edges = [*range(0, length, split_size), length]
    elif isinstance(split_size, tuple | list) and all(type(n) is int and n > 0 for n in split_size):
        edges = [0, *itertools.accumulate(split_size)]
    else:
        return None
    if edges[-1] != length:
        return None
    whole = (slice(None),) * axis
    return tuple(
        getitem(recorder, tensor, (*whole, slice(*ends))) for ends in itertools.pairwise(edges)
    )


def chunk(recorder: Recorder, input: Any, chunks: Any, dim: Any = 0) -> Any:
    if type(input) is not Deferred or (axis := _axis(dim)) is None or chunks < 1:
        return None
    return split(recorder, input, math.ceil(input.sizes[axis] / chunks), dim)


def _reorient(recorder: Recorder, image: Any, flips: Any, transpose: bool) -> Tensor | None:
    if (shape := worth_deferring(image)) is None:
        return None
    if transpose:
        shape = shape[0], shape[1], shape[3], shape[2]
    return recorder.record(lowering.reorient, shape, (image,), flips, transpose)


def clone(recorder: Recorder, input: Any) -> Tensor | None:
    return _reorient(recorder, input, (), False) if type(input) is Deferred else None


def contiguous(_: Recorder, image: Any) -> Tensor | None:
    if type(image) is not Deferred or image.view_of is not None:
        return None
    image.wants_contiguous = True
    return image


def flip(recorder: Recorder, input: Any, dims: Any, *more: Any) -> Tensor | None:
    axes = _axes(dims) + _axes(more)
    return _reorient(recorder, input, axes, False) if axes in ((2,), (3,), (2, 3), (3, 2)) else None


def rot90(recorder: Recorder, input: Any, k: Any = 1, dims: Any = (0, 1)) -> Tensor | None:
    if type(k) is not int or (axes := _axes(dims)) not in ((2, 3), (3, 2)):
        return None
    return _reorient(recorder, input, ((), axes[1:], axes, axes[:1])[k % 4], k % 2 == 1)


def cat(recorder: Recorder, tensors: Any, dim: Any = 0) -> Tensor | None:
    shapes = [shape for tensor in tensors if (shape := image_shape(tensor))]
    if _axis(dim) != 1 or len(shapes) != len(tensors) or not any(map(worth_deferring, tensors)):
        return None
    if len({(n, height, width) for n, _, height, width in shapes}) != 1:
        return None
    n, _, height, width = shapes[0]
    joined = n, sum(shape[1] for shape in shapes), height, width
    return recorder.record(lowering.concatenate, joined, tensors)


def pad(recorder: Recorder, input: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    shape = worth_deferring(input)
    if shape is None or len(pad) != 4 or value or any(type(amount) is not int for amount in pad):
        return None
    n, channels, height, width = shape
    left, right, top, bottom = pad
    # How far past the edge's own length each mode may reach.
    slack = {"reflect": -1, "circular": 0, "replicate": math.inf}.get(mode)
    if mode == "constant":
        fits = min(left, 0) + min(right, 0) > -width and min(top, 0) + min(bottom, 0) > -height
    else:
        reach = max(left - width, right - width, top - height, bottom - height)
        fits = slack is not None and min(pad) >= 0 and reach <= slack
    if not fits:
        return None
    padded = n, channels, height + top + bottom, width + left + right
    return recorder.record(lowering.pad, padded, (input,), (top, bottom), (left, right), mode)


def interpolate(
    recorder: Recorder,
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor | None:
    shape = worth_deferring(input)
    if (
        shape is None
        or antialias
        or recompute_scale_factor
        or (size is None) == (scale_factor is None)
    ):
        return None
    if mode != "bilinear" and (
        mode not in ("nearest", "nearest-exact") or align_corners is not None
    ):
        return None
    if size is None:
        factors = (
            tuple(scale_factor) if isinstance(scale_factor, tuple | list) else (scale_factor,) * 2
        )
        # PyTorch's layouts disagree on where a fractional factor samples.
        if len(factors) != 2 or not all(isinstance(f, int | float) and f % 1 == 0 for f in factors):
            return None
        size = int(shape[2] * factors[0]), int(shape[3] * factors[1])
    if min(sides := pair(size)) < 1:
        return None
    return recorder.record(
        lowering.interpolate, (*shape[:2], *sides), (input,), mode, align_corners
    )


def _pool(
    recorder: Recorder, lower: Any, image: Any, cell: Pair, stride: Pair, padding: Any, *more: Pair
) -> Tensor | None:
    shape = worth_deferring(image)
    if shape is None or pair(padding) != (0, 0) or min(*cell, *stride) < 1:
        return None
    rows, columns = ((shape[2 + axis] - cell[axis]) // stride[axis] + 1 for axis in (0, 1))
    if min(rows, columns) < 1:
        return None
    return recorder.record(lower, (*shape[:2], rows, columns), (image,), *more, stride)


def max_pool2d(
    recorder: Recorder,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | None:
    if ceil_mode or return_indices or (pair(kernel_size), pair(dilation)) != ((2, 2), (1, 1)):
        return None
    return _pool(recorder, lowering.max_pool, input, (2, 2), pair(stride or 2), padding)


def avg_pool2d(
    recorder: Recorder,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Tensor | None:
    if ceil_mode or divisor_override is not None:
        return None
    cell = pair(kernel_size)
    return _pool(recorder, lowering.average_pool, input, cell, pair(stride or cell), padding, cell)


def adaptive_avg_pool2d(recorder: Recorder, input: Any, output_size: Any) -> Tensor | None:
    shape = worth_deferring(input)
    return avg_pool2d(recorder, input, shape[2:]) if shape and pair(output_size) == (1, 1) else None


def mean(recorder: Recorder, input: Any, dim: Any, keepdim: bool = False) -> Tensor | None:
    over_pixels = keepdim and _axes(dim) in ((2, 3), (3, 2))
    return adaptive_avg_pool2d(recorder, input, 1) if over_pixels else None


def pixel_shuffle(recorder: Recorder, input: Any, upscale_factor: Any) -> Tensor | None:
    shape, f = worth_deferring(input), upscale_factor
    if shape is None or type(f) is not int or f < 1 or shape[1] % f**2:
        return None
    fine = shape[0], shape[1] // f**2, shape[2] * f, shape[3] * f
    return recorder.record(lowering.pixel_shuffle, fine, (input,), f)


def pixel_unshuffle(recorder: Recorder, input: Any, downscale_factor: Any) -> Tensor | None:
    shape, f = worth_deferring(input), downscale_factor
    if shape is None or type(f) is not int or f < 1 or shape[2] % f or shape[3] % f:
        return None
    coarse = shape[0], shape[1] * f**2, shape[2] // f, shape[3] // f
    return recorder.record(lowering.pixel_unshuffle, coarse, (input,), f)


RULES: dict[Any, Rule] = {
    Tensor.__getitem__: getitem,
    Tensor.contiguous: contiguous,
    **dict.fromkeys((torch.split, Tensor.split), split),
    **dict.fromkeys((torch.chunk, Tensor.chunk), chunk),
    **dict.fromkeys((torch.clone, Tensor.clone), clone),
    **dict.fromkeys((torch.flip, Tensor.flip), flip),
    **dict.fromkeys((torch.rot90, Tensor.rot90), rot90),
    **dict.fromkeys((torch.mean, Tensor.mean), mean),
    **dict.fromkeys((torch.cat, torch.concat), cat),
    F.pad: pad,
    F.interpolate: interpolate,
    F.max_pool2d: max_pool2d,
    F.avg_pool2d: avg_pool2d,
    F.adaptive_avg_pool2d: adaptive_avg_pool2d,
    torch.pixel_shuffle: pixel_shuffle,
    torch.pixel_unshuffle: pixel_unshuffle,
}
