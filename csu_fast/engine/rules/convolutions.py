"""Convolutions, plain and transposed."""

from typing import Any

import torch
from torch import Tensor

from csu_fast.engine import lowering
from csu_fast.engine.graph import Pair, Shape
from csu_fast.engine.recording import Recorder, Rule, image_shape, is_plain
from csu_fast.engine.rules.common import pair

_ONE, _NONE = (1, 1), (0, 0)
# A rule on the processor's features, never on a timing, so that seeded runs repeat.
_HAS_AMX = torch.cpu._is_amx_tile_supported()


def _accepts(image: Any, weight: Any, bias: Any, groups: Any, output_axis: int) -> Shape | None:
    shape = image_shape(image)
    if shape is None or groups != 1 or not is_plain(weight):
        return None
    sizes = weight.shape
    if len(sizes) != 4 or 0 in sizes or sizes[1 - output_axis] != shape[1]:
        return None
    if bias is not None and not (is_plain(bias) and bias.shape == (sizes[output_axis],)):
        return None
    return None if _HAS_AMX and torch.is_autocast_enabled("cpu") else shape


def _record(
    recorder: Recorder, shape: Shape, image: Tensor, positions: Pair, *geometry: Pair | bool
) -> Tensor:
    mixed = recorder.mixed or torch.is_autocast_enabled("cpu")
    return recorder.record(lowering.convolution, shape, (image,), *positions, mixed, *geometry)


def conv2d(
    recorder: Recorder,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Tensor | None:
    if (shape := _accepts(input, weight, bias, groups, output_axis=0)) is None:
        return None
    n, channels, height, width = shape
    outputs, _, tall, wide = weight.shape
    stride, dilation = pair(stride), pair(dilation)
    reach = (tall - 1) * dilation[0], (wide - 1) * dilation[1]
    if padding == "same" and stride == _ONE:
        before, both = (reach[0] // 2, reach[1] // 2), reach
    else:
        before = _NONE if padding == "valid" else pair(padding)
        both = 2 * before[0], 2 * before[1]
    if min(*stride, *dilation) < 1 or min(before) < 0:
        return None
    rows = (height + both[0] - reach[0] - 1) // stride[0] + 1
    columns = (width + both[1] - reach[1] - 1) // stride[1] + 1
    if rows < 1 or columns < 1:
        return None
    result = n, outputs, rows, columns
    if stride == _ONE or (stride == (2, 2) and tall == wide == 3):
        positions = recorder.position(weight), recorder.position(bias)
        return _record(recorder, result, input, positions, (tall, wide), stride, dilation, before)
    # Other strides would waste most of the input gradient's work, unless the cells are disjoint.
    disjoint = stride == (tall, tall) == (wide, wide) and dilation == _ONE and before == _NONE
    if not disjoint or height % tall or width % wide:
        return None
    cells = n, channels * tall * wide, rows, columns
    stacked = recorder.record(lowering.pixel_unshuffle, cells, (input,), tall)
    positions = recorder.position(weight, Tensor.contiguous), recorder.position(bias)
    return _record(recorder, result, stacked, positions, _ONE, _ONE, _ONE, _NONE)


def conv_transpose2d(
    recorder: Recorder,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Tensor | None:
    if (shape := _accepts(input, weight, bias, groups, output_axis=1)) is None:
        return None
    n, _, height, width = shape
    _, outputs, tall, wide = weight.shape
    stride, padding, extra = pair(stride), pair(padding), pair(output_padding)
    if pair(dilation) != _ONE or min(*padding, *extra) < 0 or max(extra) >= min(stride):
        return None
    rows = (height - 1) * stride[0] - 2 * padding[0] + tall + extra[0]
    columns = (width - 1) * stride[1] - 2 * padding[1] + wide + extra[1]
    if rows < 1 or columns < 1:
        return None
    result = n, outputs, rows, columns
    if stride == (tall, tall) == (wide, wide) and padding == extra == _NONE:
        # Each input pixel makes one cell of the output.
        # The engine repeats a bias only where no cell can lie across two of its vectors.
        repeat = None if tall <= 2 else lambda b: b.repeat_interleave(tall * wide)
        positions = recorder.position(weight, Tensor.contiguous), recorder.position(bias, repeat)
        cells = n, outputs * tall * wide, height, width
        stacked = _record(recorder, cells, input, positions, _ONE, _ONE, _ONE, _NONE, _ONE, True)
        return recorder.record(lowering.pixel_shuffle, result, (stacked,), tall)
    if stride == _ONE or (stride == (2, 2) and tall == wide == 3):
        before = tall - 1 - padding[0], wide - 1 - padding[1]
        positions = recorder.position(weight), recorder.position(bias)
        geometry = (tall, wide), _ONE, _ONE, before, stride
        return _record(recorder, result, input, positions, *geometry, True)
    return None


RULES: dict[Any, Rule] = {torch.conv2d: conv2d, torch.conv_transpose2d: conv_transpose2d}
