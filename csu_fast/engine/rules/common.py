"""Checks that several rules share."""

from typing import Any

from csu_fast.engine.graph import Pair, Shape
from csu_fast.engine.recording import Deferred, image_shape

# The engine pads channels to whole vectors, so PyTorch is quicker on a thin tensor of its own.
_WIDE = 16


def worth_deferring(image: Any) -> Shape | None:
    """The image's shape, if a cheap call on it is better left to the engine."""
    if type(image) is Deferred:
        return image.sizes
    shape = image_shape(image)
    return shape if shape and shape[1] >= _WIDE else None


def can_overwrite(image: Any) -> bool:
    return type(image) is Deferred and not image.aliased


def pair(value: Any) -> Pair:
    """An int or one or two of them. Anything else gives a pair that every rule declines."""
    if type(value) is int:
        return value, value
    if isinstance(value, tuple | list) and len(value) in (1, 2):
        first, last = value[0], value[-1]
        if type(first) is int and type(last) is int:
            return first, last
    return -1, -1
