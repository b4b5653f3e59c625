"""Recorded calls as layers. Each takes the graph, the result's shape, its images, the positions
of its other tensors, and then its constants.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from csu_fast.engine.graph import ABSENT, Graph, Image, Op, Pair, Shape, Taps, span, spread_out


def read(graph: Graph, shape: Shape, position: int) -> Image:
    return graph.read(position, shape)


def convolution(
    graph: Graph,
    shape: Shape,
    image: Image,
    weight: int,
    bias: int,
    mixed: bool,
    kernel: Pair,
    stride: Pair,
    dilation: Pair,
    before: Pair,
    spacing: Pair = (1, 1),
    transposed: bool = False,
) -> Image:
    """`before` is the padding at the top and left, after the input is spread by `spacing`."""
    if kernel == (3, 3):
        image = graph.upright(image)
    for axis in 0, 1:
        length = (shape[2 + axis] - 1) * stride[axis] + (kernel[axis] - 1) * dilation[axis] + 1
        image = image.take(2 + axis, spread_out(span(length) - before[axis], spacing[axis]))
    geometry = {"kernel": kernel, "stride": stride, "dilation": dilation}
    adjoint_from = 0 if transposed else ABSENT
    return graph.add(
        "convolution",
        shape,
        image,
        tensors=(weight, bias),
        mixed=mixed,
        adjoint_from=adjoint_from,
        **geometry,
    )


def batch_norm(
    graph: Graph,
    shape: Shape,
    image: Image,
    weight: int,
    bias: int,
    mean: int,
    variance: int,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Image:
    image = graph.joined(image)
    coefficients = graph.add(
        "batch_norm",
        (1, shape[1], 4, 1),
        graph.row_moments(image, image) if training else (),
        tensors=(weight, bias, mean, variance),
        momentum=momentum,
        epsilon=epsilon,
    )
    scale, shift = coefficients.take(2, [0]), coefficients.take(2, [1])
    return graph.apply(image, Op.SCALE_AND_SHIFT, scale, shift)


def step(graph: Graph, _: Shape, image: Image, kind: Op, alpha: float, beta: float) -> Image:
    return graph.apply(image, kind, alpha=alpha, beta=beta)


def self_gated(graph: Graph, _: Shape, image: Image, gate: Op) -> Image:
    """SiLU and GELU."""
    return graph.product(image, graph.apply(image, gate))


def prelu(graph: Graph, shape: Shape, image: Image, slopes: Image) -> Image:
    positive = graph.apply(image, Op.LEAKY_RELU, alpha=0.0)
    negative = graph.sum(image, positive, -1.0)
    return graph.sum(positive, graph.apply(negative, Op.MULTIPLY, slopes))


def add(graph: Graph, shape: Shape, first: Image, second: Image, alpha: float) -> Image:
    return graph.sum(first.broadcast(shape), second.broadcast(shape), alpha)


def multiply(graph: Graph, shape: Shape, first: Image, second: Image) -> Image:
    return graph.product(first.broadcast(shape), second.broadcast(shape))


def concatenate(_: Graph, __: Shape, *images: Image) -> Image:
    return Image(source for image in images for source in image)


def select(_: Graph, __: Shape, image: Image, *ranges: range) -> Image:
    image = image.channels(ranges[1].start, ranges[1].stop)
    for axis in 0, 2, 3:
        image = image.take(axis, ranges[axis])
    return image


def reorient(_: Graph, __: Shape, image: Image, flips: tuple[int, ...], transpose: bool) -> Image:
    for axis in flips:
        image = image.take(axis, span(image.shape[axis])[::-1])
    return image.transposed() if transpose else image


def pad(_: Graph, __: Shape, image: Image, rows: Pair, columns: Pair, mode: str) -> Image:
    for axis, (before, after) in (2, rows), (3, columns):
        length = image.shape[axis]
        if mode == "constant":
            image = image.take(axis, np.arange(-before, length + after))
        else:
            rule: Any = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
            image = image.take(axis, np.pad(span(length), (before, after), rule))
    return image


def interpolate(
    graph: Graph,
    shape: Shape,
    image: Image,
    mode: str,
    align_corners: bool | None,
) -> Image:
    """Asks PyTorch where each output lies, by interpolating the coordinates themselves."""
    taps = []
    for axis in 2, 3:
        length, outputs = image.shape[axis], span(shape[axis])
        dtype = torch.float64 if mode == "bilinear" else torch.float32
        coordinates = torch.arange(length, dtype=dtype, device="cpu").view(1, 1, 1, -1)
        at = F.interpolate(coordinates, (1, shape[axis]), mode=mode, align_corners=align_corners)
        places = at.flatten().numpy()
        low = places.astype(int)
        if mode != "bilinear":
            image = image.take(axis, low)
            continue
        inputs = np.concatenate([low, np.minimum(low + 1, length - 1)])
        weights = np.concatenate([1 - (places - low), places - low])
        taps.append(Taps.of(len(outputs), np.tile(outputs, 2), inputs, weights))
    return graph.resample(image, *taps) if taps else image


def _cells(count: int, side: int, stride: int) -> NDArray:
    """The inputs of each pooled output in turn."""
    return (span(count)[:, None] * stride + span(side)).ravel()


def average_pool(graph: Graph, shape: Shape, image: Image, cell: Pair, stride: Pair) -> Image:
    taps = (
        Taps.of(count, span(count).repeat(side), _cells(count, side, step), 1 / side)
        for count, side, step in zip(shape[2:], cell, stride, strict=True)
    )
    return graph.resample(image, *taps)


def max_pool(graph: Graph, shape: Shape, image: Image, stride: Pair) -> Image:
    image = graph.joined(image)
    for axis in 2, 3:
        image = image.take(axis, _cells(shape[axis], 2, stride[axis - 2]))
    return graph.add("max_pool", shape, image)


def pixel_shuffle(graph: Graph, _: Shape, image: Image, factor: int) -> Image:
    return graph.shuffle(image, factor)


def pixel_unshuffle(graph: Graph, _: Shape, image: Image, factor: int) -> Image:
    return graph.unshuffle(image, factor)
