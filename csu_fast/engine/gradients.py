"""Derives the backward graph from a forward graph that has not been fused yet."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from csu_fast.engine.graph import (
    ABSENT,
    Graph,
    Image,
    Layer,
    Op,
    Source,
    Taps,
    Value,
    span,
    spread_out,
)


def _dependence(
    layers: Sequence[Layer], wanted: frozenset[int]
) -> dict[Value | int, frozenset[int]]:
    """Which `wanted` tensors each value, and each written tensor by position, depends on."""
    found: dict[Value | int, frozenset[int]] = {}
    for layer in layers:
        upstream = (found[source.value] for source in layer.reads())
        found[layer.output or layer.tensors[0]] = wanted.intersection(layer.tensors).union(
            *upstream
        )
    return found


class Backward(Graph):
    """The gradient of the forward run's tensor i is at position `count` + i of the backward run's.

    Args:
        wanted: the positions of the tensors that require a gradient.
    """

    def __init__(self, forward: Sequence[Layer], wanted: frozenset[int], count: int) -> None:
        super().__init__()
        self.wanted, self.count = wanted, count
        self.depends = _dependence(forward, wanted)
        self.producers = {layer.output: layer for layer in forward}
        # For each value, the parts of its gradient, each after its first channel.
        self.shares: dict[Value, list[tuple[int, Image]]] = defaultdict(list)
        for layer in reversed(forward):
            if layer.output is None:
                if self.depends[layer.tensors[0]]:
                    self._send(layer.sources, self.read(count + layer.tensors[0], layer.shape))
            elif layer.output in self.shares:
                getattr(self, f"_through_{layer.kind}")(layer, self._total(layer.output))

    def _needs(self, sources: Sequence[Source]) -> bool:
        return any(self.depends[source.value] for source in sources)

    def _targets(self, positions: Sequence[int]) -> tuple[int, ...]:
        return tuple(self.count + at if at in self.wanted else ABSENT for at in positions)

    def _send(self, sources: Sequence[Source], gradient: Image) -> None:
        """Takes the gradient of an image back through its sources' maps, to their values."""
        for offset, source in Image(sources).with_offsets():
            if not self._needs([source]):
                continue
            share = gradient.channels(offset, offset + source.channels)
            samples, _, height, width = source.value.shape
            if source.transposed:
                height, width = width, height
            maps = (source.rows, height), (source.columns, width)
            if any(_repeats(indices) for indices, _ in maps):
                share = self.resample(share, *(_scatter(*one) for one in maps))
            else:
                share = share.take(2, _inverse(*maps[0])).take(3, _inverse(*maps[1]))
            share = share.take(0, _inverse(source.samples, samples))
            share = share.transposed() if source.transposed else share
            self.shares[source.value].append((source.first_channel, share))

    def _total(self, value: Value) -> Image:
        shares = self.shares.pop(value)
        edges = {0, value.shape[1]}.union(*((at, at + share.shape[1]) for at, share in shares))
        parts: list[Source] = []
        for start, stop in pairwise(sorted(edges)):
            terms = [term for at, one in shares if (term := one.channels(start - at, stop - at))]
            if terms:
                total = functools.reduce(self.sum, terms)
                parts += total
            else:
                zeros = shares[0][1].take(0, np.full(value.shape[0], ABSENT))[0]
                parts.append(replace(zeros, channels=stop - start))
        return Image(parts)

    def _through_read(self, layer: Layer, gradient: Image) -> None:
        self.write(gradient, self.count + layer.tensors[0])

    def _through_convolution(self, layer: Layer, gradient: Image) -> None:
        gradient = self.joined(self.upright(gradient) if layer.kernel == (3, 3) else gradient)
        if max(targets := self._targets(layer.tensors)) != ABSENT:
            sources = (*layer.sources, *gradient)
            self.layers.append(
                replace(
                    layer, kind="weight_gradient", output=None, sources=sources, tensors=targets
                )
            )
        image = Image(layer.sources)
        needed = [(at, at + s.channels) for at, s in image.with_offsets() if self._needs([s])]
        if not needed:
            return
        transposed = layer.adjoint_from != ABSENT
        first, last = (0, image.shape[1]) if transposed else (needed[0][0], needed[-1][1])
        image = image.channels(first, last)
        windows = []
        for axis, name in enumerate(("rows", "columns")):
            # Zero padding needs no gradient.
            (real,) = np.nonzero(np.max([getattr(source, name) for source in image], axis=0) >= 0)
            low, high = (int(real[0]), int(real[-1]) + 1) if len(real) else (0, 1)
            reach = (layer.kernel[axis] - 1) * layer.dilation[axis]
            indices = spread_out(np.arange(low - reach, high), layer.stride[axis])
            gradient = gradient.take(2 + axis, indices)
            windows.append((low, high))
        image = image.window(*windows)
        result = self.add(
            "convolution",
            image.shape,
            gradient,
            tensors=(layer.tensors[0], ABSENT),
            kernel=layer.kernel,
            dilation=layer.dilation,
            adjoint_from=ABSENT if transposed else first,
            mixed=layer.mixed,
        )
        self._send(image, result)

    def _through_gather(self, layer: Layer, gradient: Image) -> None:
        assert layer.output is not None
        image, result = Image(layer.sources), Image.of(layer.output)
        for kind, operands, alpha, beta in layer.steps:
            if kind == Op.LINEAR:
                gradient = self.scaled(gradient, alpha)
            elif kind == Op.LEAKY_RELU:
                gradient = self.apply(gradient, Op.LEAKY_RELU_GRADIENT, result, alpha=alpha)
            elif kind == Op.SIGMOID:
                gradient = self.apply(gradient, Op.SIGMOID_GRADIENT, result)
            elif kind == Op.NORMAL_CDF:
                gradient = self.apply(gradient, Op.NORMAL_CDF_GRADIENT, image)
            elif kind == Op.ADD:
                self._send(operands, self.scaled(gradient, alpha))
                gradient = self.scaled(gradient, beta)
            elif kind == Op.MULTIPLY:
                self._send(operands, self.apply(gradient, Op.MULTIPLY, image))
                gradient = self.apply(gradient, Op.MULTIPLY, Image(operands))
            else:
                gradient = self._normalised(self.producers[operands[0].value], image, gradient)
        self._send(image, gradient)

    def _normalised(self, norm: Layer, image: Image, gradient: Image) -> Image:
        assert norm.output is not None
        gradient, coefficients = self.joined(gradient), Image.of(norm.output)
        targets, scale = self._targets(norm.tensors[:2]), coefficients.take(2, [0])
        if norm.sources or max(targets) != ABSENT:
            sources = (*self.row_moments(gradient, image), *coefficients)
            found = self.add(
                "batch_norm_gradient", (1, image.shape[1], 2, 1), sources, tensors=targets
            )
        if not norm.sources:
            return self.apply(gradient, Op.MULTIPLY, scale)
        gradient = self.apply(gradient, Op.SCALE_AND_SHIFT, scale, found.take(2, [1]))
        return self.apply(gradient, Op.ADD_PRODUCT, image, found.take(2, [0]))

    def _through_max_pool(self, layer: Layer, gradient: Image) -> None:
        sources = (*layer.sources, *self.joined(gradient))
        self._send(
            layer.sources, self.add("max_pool_gradient", Image(layer.sources).shape, sources)
        )

    def _through_resample(self, layer: Layer, gradient: Image) -> None:
        adjoints = map(Taps.adjoint, layer.taps, Image(layer.sources).shape[2:])
        self._send(layer.sources, self.resample(gradient, *adjoints))

    def _through_pixel_shuffle(self, layer: Layer, gradient: Image) -> None:
        self._send(layer.sources, self.unshuffle(gradient, layer.stride[0]))

    def _through_pixel_unshuffle(self, layer: Layer, gradient: Image) -> None:
        self._send(layer.sources, self.shuffle(gradient, layer.stride[0]))


def _repeats(indices: NDArray) -> bool:
    return bool(np.bincount(indices[indices >= 0]).max(initial=0) > 1)


def _inverse(indices: NDArray, length: int) -> NDArray:
    inverse = np.full(length, ABSENT)
    inverse[indices[indices >= 0]] = span(len(indices))[indices >= 0]
    return inverse


def _scatter(indices: NDArray, length: int) -> Taps:
    return Taps.of(length, indices[indices >= 0], span(len(indices))[indices >= 0], 1.0)
