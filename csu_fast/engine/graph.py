"""The layers that the native engine runs, and the views through which they read each other."""

import enum
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Shape = tuple[int, int, int, int]
Pair = tuple[int, int]
ABSENT = -1  # in an index map it reads as zero; as a tensor's position, there is no tensor
MOST_STEPS = 6  # of one layer, as in C++

_TALLEST_CELL = 4  # of a pooling that takes one pass
_creation = itertools.count()


@dataclass(eq=False)
class Value:
    """One layer's output."""

    shape: Shape
    saved: bool = False  # the backward program reads it
    age: int = field(default_factory=_creation.__next__)
    native: Any = None


@dataclass(frozen=True, eq=False)
class Source:
    """Some channels of a value, read through an index map for each other axis.

    Padding, cropping, flipping, upsampling and broadcasting only change the maps, and so cost no
    pass over memory. If `transposed`, `rows` indexes the value's columns, and the reverse.
    """

    value: Value
    first_channel: int
    channels: int
    samples: NDArray
    rows: NDArray
    columns: NDArray
    transposed: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether it reads all of its value, as it is."""
        shape = len(self.samples), self.channels, len(self.rows), len(self.columns)
        maps = self.samples, self.rows, self.columns
        return (
            shape == self.value.shape
            and not self.transposed
            and all((indices == span(len(indices))).all() for indices in maps)
        )


def span(length: int) -> NDArray:
    return np.arange(length, dtype=np.int32)


class Image(tuple[Source, ...]):
    """Sources side by side along the channels."""

    @classmethod
    def of(cls, value: Value) -> "Image":
        samples, channels, height, width = value.shape
        return cls([Source(value, 0, channels, span(samples), span(height), span(width))])

    @property
    def shape(self) -> Shape:
        channels = sum(source.channels for source in self)
        return len(self[0].samples), channels, len(self[0].rows), len(self[0].columns)

    def with_offsets(self) -> Iterator[tuple[int, Source]]:
        """Each source, after the number of its first channel in the image."""
        starts = itertools.accumulate((source.channels for source in self), initial=0)
        return zip(starts, self, strict=False)

    def take(self, axis: int, indices: ArrayLike) -> "Image":
        """Picks samples, rows or columns. Indices outside the image read as zero."""
        name = ("samples", None, "rows", "columns")[axis]
        assert name is not None
        chosen = np.asarray(indices)
        inside = (chosen >= 0) & (chosen < self.shape[axis])

        def composed(source: Source) -> Any:
            return np.where(inside, getattr(source, name).take(chosen, mode="clip"), ABSENT)

        return Image(replace(source, **{name: composed(source)}) for source in self)

    def window(self, rows: Pair, columns: Pair) -> "Image":
        """From each pair's start to its stop. Beyond the edges that pads with zeros."""
        return self.take(2, np.arange(*rows)).take(3, np.arange(*columns))

    def channels(self, start: int, stop: int) -> "Image":
        parts = []
        for offset, source in self.with_offsets():
            low, high = max(start - offset, 0), min(stop - offset, source.channels)
            if low < high:
                first = source.first_channel + low
                parts.append(replace(source, first_channel=first, channels=high - low))
        return Image(parts)

    def transposed(self) -> "Image":
        return Image(
            replace(s, rows=s.columns, columns=s.rows, transposed=not s.transposed) for s in self
        )

    def broadcast(self, shape: Shape) -> "Image":
        image = self
        for axis in 0, 2, 3:
            if image.shape[axis] != shape[axis]:
                image = image.take(axis, np.zeros(shape[axis], int))
        return image


class Op(enum.IntEnum):
    """Element-wise steps on a value v, with operands p and q. In the order of C++'s StepKind."""

    LINEAR = 0  # v·alpha + beta
    LEAKY_RELU = 1  # slope alpha
    LEAKY_RELU_GRADIENT = 2  # p is the activation's result
    SIGMOID = 3
    SIGMOID_GRADIENT = 4  # p is the result
    NORMAL_CDF = 5
    NORMAL_CDF_GRADIENT = 6  # p is the input
    ADD = 7  # v·beta + p·alpha
    MULTIPLY = 8
    SCALE_AND_SHIFT = 9  # v·p + q
    ADD_PRODUCT = 10  # v + p·q


class Step(NamedTuple):
    kind: Op
    operands: tuple[Source, ...]
    alpha: float
    beta: float


class Taps(NamedTuple):
    """A sparse matrix in row order: the weighted inputs of each output, along one axis."""

    starts: NDArray
    indices: NDArray
    weights: NDArray

    @classmethod
    def of(cls, length: int, outputs: NDArray, inputs: NDArray, weights: ArrayLike) -> "Taps":
        """From one entry for each term of each of `length` outputs, in any order."""
        order = np.argsort(outputs, kind="stable")
        return cls(
            np.searchsorted(outputs[order], np.arange(length + 1)).astype(np.int32),
            inputs[order].astype(np.int32),
            np.broadcast_to(weights, order.shape)[order].astype(np.float32),
        )

    @classmethod
    def identity(cls, length: int) -> "Taps":
        return cls.of(length, span(length), span(length), 1.0)

    @property
    def length(self) -> int:
        return len(self.starts) - 1

    @property
    def only_copies(self) -> bool:
        """Whether each output is one input, and all have the same weight."""
        return bool((np.diff(self.starts) == 1).all() and (self.weights == self.weights[0]).all())

    def adjoint(self, length: int) -> "Taps":
        outputs = np.repeat(span(self.length), np.diff(self.starts))
        return Taps.of(length, self.indices, outputs, self.weights)


@dataclass(eq=False)
class Layer:
    """`kind` names a native kernel. Convolutions do not pad: their sources do."""

    kind: str
    shape: Shape
    output: Value | None
    sources: tuple[Source, ...] = ()
    addends: tuple[Source, ...] = ()  # at most one, added to the first source as it is read
    steps: tuple[Step, ...] = ()  # applied to the output, in order
    tensors: tuple[int, ...] = ()  # positions among the tensors of a run
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    adjoint_from: int = ABSENT  # if transposed, its first output among the weight's inputs
    learning: bool = False  # its weights will have changed by the next run
    mixed: bool = False  # its products may have 16 bits, or its tiles 8×8 pixels
    epsilon: float = 0.0
    momentum: float = 0.0
    taps: tuple[Taps, ...] = ()

    def reads(self) -> list[Source]:
        operands = (operand for step in self.steps for operand in step.operands)
        return [*self.sources, *self.addends, *operands]


class Graph:
    """Layers in dependency order, with at most one step each until they are fused."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []

    def add(self, kind: str, shape: Shape, sources: tuple[Source, ...] = (), **more: Any) -> Image:
        output = Value(shape)
        self.layers.append(Layer(kind, shape, output, tuple(sources), **more))
        return Image.of(output)

    def read(self, position: int, shape: Shape) -> Image:
        return self.add("read", shape, tensors=(position,))

    def write(self, image: Image, position: int) -> None:
        self.layers.append(Layer("write", image.shape, None, image, tensors=(position,)))

    def joined(self, image: Image) -> Image:
        """As one source."""
        return image if len(image) == 1 else self.add("gather", image.shape, image)

    def upright(self, image: Image) -> Image:
        """With no transposed source, as Winograd's scheme needs."""
        turned = any(source.transposed for source in image)
        return self.add("gather", image.shape, image) if turned else image

    def apply(
        self, image: Image, kind: Op, *operands: Image, alpha: float = 1.0, beta: float = 0.0
    ) -> Image:
        read = tuple(self.joined(operand).broadcast(image.shape)[0] for operand in operands)
        return self.add("gather", image.shape, image, steps=(Step(kind, read, alpha, beta),))

    def scaled(self, image: Image, factor: float) -> Image:
        return image if factor == 1 else self.apply(image, Op.LINEAR, alpha=factor)

    def sum(self, first: Image, second: Image, alpha: float = 1.0) -> Image:
        """first + alpha·second."""
        if _rank(second) > _rank(first):
            return self.apply(second, Op.ADD, first, alpha=1.0, beta=alpha)
        return self.apply(first, Op.ADD, second, alpha=alpha, beta=1.0)

    def product(self, first: Image, second: Image) -> Image:
        older, newer = sorted((first, second), key=_rank)
        return self.apply(newer, Op.MULTIPLY, older)

    def row_moments(self, first: Image, second: Image) -> Image:
        """For each row, four pixels: its length, the two means and the covariance."""
        return self.add("row_moments", (*first.shape[:3], 4), (*first, *second))

    def resample(self, image: Image, down: Taps, across: Taps) -> Image:
        if down.only_copies and across.only_copies:  # as the gradient of a pooling does
            factor = float(down.weights[0] * across.weights[0])
            return self.scaled(image, factor).take(2, down.indices).take(3, across.indices)
        if np.diff(down.starts).max() > _TALLEST_CELL and across.length < image.shape[3]:
            # Each row first, while it is in cache and on its own core.
            image = self.resample(image, Taps.identity(image.shape[2]), across)
            across = Taps.identity(across.length)
        shape = (*image.shape[:2], down.length, across.length)
        return self.add("resample", shape, self.joined(image), taps=(down, across))

    def shuffle(self, image: Image, factor: int) -> Image:
        n, channels, height, width = image.shape
        shape = n, channels // factor**2, height * factor, width * factor
        return self.add("pixel_shuffle", shape, self.joined(image), stride=(factor, factor))

    def unshuffle(self, image: Image, factor: int) -> Image:
        n, channels, height, width = image.shape
        shape = n, channels * factor**2, height // factor, width // factor
        return self.add("pixel_unshuffle", shape, self.joined(image), stride=(factor, factor))


def _rank(image: Image) -> tuple[bool, int]:
    """Of two operands a whole value goes first, and then the newer. Its maker may take the step."""
    return len(image) == 1 and image[0].is_whole, image[0].value.age


def spread_out(indices: NDArray, stride: int) -> NDArray:
    """Indices into an axis with stride − 1 zeros after each entry, as indices into the axis."""
    return np.where(indices % stride == 0, indices // stride, ABSENT)
