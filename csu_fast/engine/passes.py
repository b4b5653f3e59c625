"""Rewrites that leave a graph's results as they are."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from csu_fast.engine.graph import ABSENT, MOST_STEPS, Image, Layer, Op, Source, Value


def _readers(layers: Sequence[Layer]) -> Counter[Value]:
    return Counter(source.value for layer in layers for source in layer.reads())


def without_unused(layers: Sequence[Layer]) -> list[Layer]:
    needed: set[Value | None] = {None}
    kept = []
    for layer in reversed(layers):
        writes_tensors = layer.kind.startswith("batch_norm") and layer.sources
        if layer.output in needed or writes_tensors:
            needed.update(source.value for source in layer.reads())
            kept.append(layer)
    return kept[::-1]


def trim_cropped_convolutions(layers: Sequence[Layer]) -> None:
    """A shifted kernel is written as a convolution and a crop. This computes only what stays."""
    readers = _readers(layers)
    convolutions = {layer.output: layer for layer in layers if layer.kind == "convolution"}
    for layer in layers:
        if len(layer.sources) != 1:
            continue
        (source,) = layer.sources
        producer = convolutions.get(source.value)
        if producer is None or readers[source.value] > 1 or source.transposed:
            continue
        maps = source.rows, source.columns
        if min(indices.max() for indices in maps) < 0:
            continue
        lows = [int(indices[indices >= 0].min()) for indices in maps]
        rows, columns = (
            np.where(m < 0, ABSENT, m - low) for m, low in zip(maps, lows, strict=True)
        )
        sides = int(rows.max()) + 1, int(columns.max()) + 1
        image = Image(producer.sources)
        spare = np.subtract(producer.shape[2:], sides) - lows
        starts = np.multiply(lows, producer.stride)
        stops = image.shape[2:] - spare * producer.stride
        producer.sources = image.window(*zip(starts, stops, strict=True))
        producer.shape = source.value.shape = (*producer.shape[:2], *sides)
        layer.sources = (replace(source, rows=rows, columns=columns),)


def recomputing(forward: Sequence[Layer], backward: Sequence[Layer]) -> list[Layer]:
    """A backward graph that repeats element-wise layers whose inputs are saved anyway.

    A strip made again in cache is quicker than one sent to memory and back.
    """
    read = _readers(backward)
    origins: dict[Value, set[Value]] = {}  # what each element-wise result comes from
    twins: dict[Value, Value] = {}

    def redirected(layer: Layer) -> Layer:
        def moved(sources: Sequence[Source]) -> tuple[Source, ...]:
            return tuple(replace(one, value=twins.get(one.value, one.value)) for one in sources)

        steps = tuple(step._replace(operands=moved(step.operands)) for step in layer.steps)
        return replace(layer, sources=moved(layer.sources), steps=steps)

    repeated = []
    for layer in forward:
        if layer.kind != "gather" or layer.output is None:
            continue
        roots = set().union(*(origins.get(one.value, {one.value}) for one in layer.reads()))
        size = sum(math.prod(root.shape) for root in roots)
        if roots <= read.keys() and size <= 1.5 * math.prod(layer.shape):
            origins[layer.output], twins[layer.output] = roots, Value(layer.shape)
            repeated.append(replace(redirected(layer), output=twins[layer.output]))
    return without_unused([*repeated, *map(redirected, backward)])


def fused(layers: Sequence[Layer]) -> list[Layer]:
    """Element-wise steps join the layer that makes their input, where nothing else reads that."""
    readers = _readers(layers)
    result: dict[object, Layer] = {}
    for layer in layers:
        if layer.kind == "gather" and len(layer.sources) == 1:
            value = layer.sources[0].value
            only_reader = value in result and readers[value] == 1 and not value.saved
            if only_reader and layer.sources[0].is_whole and len(result[value].steps) < MOST_STEPS:
                producer = result.pop(value)
                layer = replace(producer, output=layer.output, steps=producer.steps + layer.steps)
        result[layer.output or layer] = layer
    return list(result.values())


def summed_on_read(layers: Sequence[Layer]) -> list[Layer]:
    """A sum that is left over, such as a skip and an upsampled level, joins its 3×3 convolution."""
    readers, result = _readers(layers), dict[object, Layer]()
    for layer in layers:
        source = _only_input(layer)
        if source and readers[source.value] == 1 and _is_plain_sum(result.get(source.value)):
            first, addend = (_through(source, term) for term in result.pop(source.value).reads())
            layer = replace(layer, sources=(first, *layer.sources[1:]), addends=(addend,))
        result[layer.output or layer] = layer
    return list(result.values())


def _only_input(layer: Layer) -> Source | None:
    """Of a wide 3×3 convolution, or of its weight gradient."""
    count = {"convolution": 1, "weight_gradient": 2}.get(layer.kind)
    if len(layer.sources) != count or (layer.kernel, layer.stride) != ((3, 3), (1, 1)):
        return None
    source = layer.sources[0]
    return source if min(source.channels, layer.shape[1]) > 3 and not source.value.saved else None


def _is_plain_sum(layer: Layer | None) -> bool:
    return (
        layer is not None
        and (layer.kind, len(layer.sources)) == ("gather", 1)
        and [(kind, alpha, beta) for kind, _, alpha, beta in layer.steps] == [(Op.ADD, 1, 1)]
        and not any(source.transposed for source in layer.reads())
    )


def _through(outer: Source, inner: Source) -> Source:
    """What `outer` would read, were its value `inner`."""
    image = Image([inner]).channels(outer.first_channel, outer.first_channel + outer.channels)
    return image.take(0, outer.samples).take(2, outer.rows).take(3, outer.columns)[0]


def describe(layer: Layer) -> str:
    """One line that says what a fused layer does."""
    name = layer.kind.replace("_", " ")
    if layer.kind == "convolution":
        inputs = " + ".join(str(source.channels) for source in layer.sources)
        name = "{}×{} convolution, {} → {}".format(*layer.kernel, inputs, layer.shape[1])
    if layer.addends:
        name = f"add, {name}"
    steps = "".join(f", {step.kind.name.lower().replace('_', ' ')}" for step in layer.steps)
    return "{}{} at {}×{}".format(name, steps, *layer.shape[2:])
