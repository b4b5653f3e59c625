"""Activations, BatchNorm, sums and products."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast.engine import lowering
from csu_fast.engine.graph import Op
from csu_fast.engine.recording import Deferred, Recorder, Rule, is_plain
from csu_fast.engine.rules.common import can_overwrite, worth_deferring


def _unary(
    recorder: Recorder, image: Any, inplace: bool, lower: Callable[..., Any], *constants: Any
) -> Tensor | None:
    if (shape := worth_deferring(image)) is None or (inplace and not can_overwrite(image)):
        return None
    into = image if inplace else None
    return recorder.record(lower, shape, (image,), *constants, into=into, dtype=image.dtype)


def leaky_relu(
    recorder: Recorder, input: Any, negative_slope: Any = 0.01, inplace: bool = False
) -> Tensor | None:
    # The gradient is read from the result's sign.
    if type(negative_slope) not in (int, float) or negative_slope < 0:
        return None
    return _unary(recorder, input, inplace, lowering.step, Op.LEAKY_RELU, negative_slope, 0.0)


def relu(recorder: Recorder, input: Any, inplace: bool = False) -> Tensor | None:
    return leaky_relu(recorder, input, 0.0, inplace)


def sigmoid(recorder: Recorder, input: Any) -> Tensor | None:
    return _unary(recorder, input, False, lowering.step, Op.SIGMOID, 1.0, 0.0)


def silu(recorder: Recorder, input: Any, inplace: bool = False) -> Tensor | None:
    return _unary(recorder, input, inplace, lowering.self_gated, Op.SIGMOID)


def gelu(recorder: Recorder, input: Any, approximate: str = "none") -> Tensor | None:
    if approximate != "none":
        return None
    return _unary(recorder, input, False, lowering.self_gated, Op.NORMAL_CDF)


def prelu(recorder: Recorder, input: Any, weight: Any) -> Tensor | None:
    shape = worth_deferring(input)
    if shape is None or not is_plain(weight) or weight.shape not in ((1,), (shape[1],)):
        return None
    slopes = recorder.call(lambda w: w[:, None, None].expand(*shape[:2], 1, 1), weight)
    return recorder.record(lowering.prelu, shape, (input, slopes))


def batch_norm(
    recorder: Recorder,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | None:
    if (shape := worth_deferring(input)) is None:
        return None
    tensors = weight, bias, running_mean, running_var
    if not all(t is None or (is_plain(t) and t.shape == (shape[1],)) for t in tensors):
        return None
    statistics = [t for t in tensors[2:] if t is not None and not t.requires_grad]
    tracks, untracked = len(statistics) == 2, running_mean is None and running_var is None
    if not (tracks or (training and untracked)) or (
        training and shape[0] * shape[2] * shape[3] < 2
    ):
        return None
    constants = *map(recorder.position, tensors), bool(training), float(momentum), float(eps)
    return recorder.record(lowering.batch_norm, shape, (input,), *constants)


def _linear(recorder: Recorder, x: Any, inplace: bool, factor: float, offset: float) -> Any:
    return _unary(recorder, x, inplace, lowering.step, Op.LINEAR, float(factor), float(offset))


def _binary(
    recorder: Recorder, first: Any, second: Any, inplace: bool, lower: Any, *constants: Any
) -> Tensor | None:
    """Rows and columns broadcast in the engine, and a real tensor's other axes in PyTorch."""
    operands = first, second
    if not any(map(worth_deferring, operands)) or (inplace and not can_overwrite(first)):
        return None
    if not all(type(x) is Deferred or (is_plain(x) and x.ndim <= 4) for x in operands):
        return None
    shapes = [x.sizes if type(x) is Deferred else (1, 1, 1, 1, *x.shape)[-4:] for x in operands]
    n, channels, height, width = shape = tuple(map(max, *shapes))
    images = []
    for image, own in zip(operands, shapes, strict=True):
        if any(size not in (1, full) for size, full in zip(own, shape, strict=True)):
            return None
        if type(image) is not Deferred and (image.ndim < 4 or own[:2] != (n, channels)):
            image = image.expand(n, channels, *own[2:])
        elif own[:2] != (n, channels):
            return None
        images.append(image)
    if inplace and shape != shapes[0]:
        return None
    into = first if inplace else None
    return recorder.record(lower, (n, channels, height, width), images, *constants, into=into)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def add(
    recorder: Recorder, input: Any, other: Any, *, alpha: Any = 1, inplace: bool = False
) -> Any:
    if not _is_number(alpha):
        return None
    if _is_number(other):
        return _linear(recorder, input, inplace, 1, alpha * other)
    return _binary(recorder, input, other, inplace, lowering.add, float(alpha))


def subtract(
    recorder: Recorder, input: Any, other: Any, *, alpha: Any = 1, inplace: bool = False
) -> Any:
    return add(recorder, input, other, alpha=-alpha, inplace=inplace)


def subtract_from(recorder: Recorder, input: Any, other: Any) -> Any:
    return _linear(recorder, input, False, -1, other) if _is_number(other) else None


def multiply(recorder: Recorder, input: Any, other: Any, *, inplace: bool = False) -> Any:
    if _is_number(other):
        return _linear(recorder, input, inplace, other, 0)
    return _binary(recorder, input, other, inplace, lowering.multiply)


def divide(recorder: Recorder, input: Any, other: Any, *, inplace: bool = False) -> Any:
    return _linear(recorder, input, inplace, 1 / other, 0) if _is_number(other) and other else None


def negate(recorder: Recorder, input: Any) -> Any:
    return _linear(recorder, input, False, -1, 0)


def dropout(
    _: Recorder, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    return input if type(input) is Deferred and (p == 0 or not training) else None


RULES: dict[Any, Rule] = {
    **dict.fromkeys((F.relu, torch.relu, Tensor.relu), relu),
    **dict.fromkeys((torch.relu_, Tensor.relu_), partial(relu, inplace=True)),
    F.leaky_relu: leaky_relu,
    F.leaky_relu_: partial(leaky_relu, inplace=True),
    **dict.fromkeys((torch.sigmoid, Tensor.sigmoid), sigmoid),
    F.silu: silu,
    F.gelu: gelu,
    torch.prelu: prelu,
    F.batch_norm: batch_norm,
    **dict.fromkeys((F.dropout, F.dropout2d), dropout),
    **dict.fromkeys((torch.neg, Tensor.neg), negate),
    Tensor.__rsub__: subtract_from,
}
for _name, _rule in {"add": add, "sub": subtract, "mul": multiply, "div": divide}.items():
    RULES[getattr(torch, _name)] = RULES[getattr(Tensor, _name)] = _rule
    RULES[getattr(Tensor, f"{_name}_")] = partial(_rule, inplace=True)
