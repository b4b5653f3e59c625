"""An n-dimensional image with named axes, read a block at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError

Index = tuple[int, ...]

# A block is held in memory whole, several times over.
MAX_BLOCK_VALUES = 2**29


class Block(NamedTuple):
    """What is read and written at once. `index` places it in its series."""

    index: tuple[int | slice, ...]  # type: ignore[assignment]
    pixels: NDArray


class Piece(NamedTuple):
    """Whole rows of one plane."""

    group: int
    frame: int
    rows: slice  # with its start and stop given
    pixels: NDArray  # (depth, rows, X), a view of its block


def guess_axes(shape: Index) -> str:
    """Axes for an unlabelled array: a short last axis after two long ones holds channels."""
    if len(shape) >= 3 and shape[-1] <= 4 < min(shape[-3:-1]):
        return "Q" * (len(shape) - 3) + ("YXS" if shape[-1] >= 3 else "YXC")
    return "Q" * (len(shape) - 2) + "YX"


def check_block_size(name: object, shape: Index) -> None:
    if math.prod(shape) > MAX_BLOCK_VALUES:
        raise InputError(name, f"a plane of shape {shape} is past the limit of 2²⁹ values")


@dataclass(frozen=True)
class Series:
    """Y and X are the image, C holds independent channels and S the samples of one pixel. Three
    samples are a colour image. Every other axis counts frames.

    A *plane* is what a network sees, (depth, Y, X). A *group* is all planes of the same channels.
    A *block* is what is read and written at once: one or more whole planes.
    """

    name: str
    axes: str
    shape: Index
    dtype: np.dtype
    read: Callable[[Index], NDArray]  # takes an index into the leading axes
    stored_ndim: int = 2  # trailing axes that `read` cannot index
    alpha: int = 0  # trailing samples that are not intensities
    packed: bool = False  # the samples are the four sites of a Bayer cell

    def __post_init__(self) -> None:
        if len(self.axes) != len(self.shape):
            raise InputError(self.name, f"axes {self.axes} do not fit shape {self.shape}")
        counts = [self.axes.count(axis) for axis in "YXCS"]
        if counts[:2] != [1, 1] or max(counts) > 1:
            raise InputError(self.name, f"axes {self.axes} need one Y, one X, at most one C and S")
        if self.dtype.kind not in "uif":
            raise InputError(self.name, f"{self.dtype} values are not intensities")
        if 0 in self.shape:
            raise InputError(self.name, f"shape {self.shape} holds no pixels")
        check_block_size(self.name, self.shape[self._lead_ndim :])

    def _size(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def _lead_ndim(self) -> int:
        first_of_plane = min(self.axes.index(axis) for axis in "YXS" if axis in self.axes)
        return min(first_of_plane, len(self.shape) - self.stored_ndim)

    @property
    def _samples(self) -> int:
        return self._size("S") - self.alpha

    @property
    def plane_shape(self) -> tuple[int, int, int]:
        depth = self._samples if self._samples == 3 or self.packed else 1
        return depth, self._size("Y"), self._size("X")

    @property
    def group_count(self) -> int:
        return self._size("C") * self._samples // self.plane_shape[0]

    @property
    def frame_count(self) -> int:
        return math.prod(self.frame_shape)

    @property
    def frame_shape(self) -> Index:
        return tuple(n for axis, n in zip(self.axes, self.shape, strict=True) if axis not in "YXCS")

    def _locate(self, group: int, frame: int) -> tuple[int | slice, ...]:
        depth = self.plane_shape[0]
        channel, sample = divmod(group * depth, self._samples)
        fixed: dict[str, int | slice] = {"Y": slice(None), "X": slice(None), "C": channel}
        fixed["S"] = slice(sample, sample + depth)
        position = map(int, np.unravel_index(frame, self.frame_shape))
        return tuple(fixed[axis] if axis in fixed else next(position) for axis in self.axes)

    def _as_plane(self, pixels: NDArray) -> NDArray:
        axes = [axis for axis in self.axes if axis in "SYX"]
        plane = pixels.transpose([axes.index(axis) for axis in "SYX" if axis in axes])
        return plane if "S" in axes else plane[None]

    def plane(self, group: int, frame: int) -> NDArray:
        index = self._locate(group, frame)
        lead = tuple(i for i in index[: self._lead_ndim] if isinstance(i, int))
        return self._as_plane(self.read(lead)[index[self._lead_ndim :]])

    def window(
        self, group: int, frame: int, rows: slice = slice(None), columns: slice = slice(None)
    ) -> NDArray:
        """Part of a plane."""
        return self.plane(group, frame)[:, rows, columns]

    def blocks(self) -> Iterator[Block]:
        """Every block, in storage order."""
        for lead in np.ndindex(self.shape[: self._lead_ndim]):
            yield Block(lead, self.read(lead))

    def pieces(self, block: Block) -> Iterator[Piece]:
        (depth, height, _), (lead, pixels) = self.plane_shape, block
        axes = self.axes[len(lead) :]
        pixels = pixels.transpose(sorted(range(len(axes)), key=lambda i: "SYX".find(axes[i])))
        if "S" not in axes:
            pixels = pixels[..., None, :, :]
        outer = [axis for axis in self.axes if axis not in "SYX"]
        for within in np.ndindex(pixels.shape[:-3]):
            place = list(zip(outer, (*lead, *within), strict=True))
            channel = dict(place).get("C", 0)
            position = [at for axis, at in place if axis != "C"]
            frame = int(np.ravel_multi_index(position, self.frame_shape)) if position else 0
            for sample in range(0, self._samples, depth):
                group = (channel * self._samples + sample) // depth
                yield Piece(group, frame, slice(0, height), pixels[within][sample : sample + depth])


def array_series(array: NDArray, axes: str | None = None, name: str = "array") -> Series:
    """Of four samples the last is alpha."""
    if array.ndim < 2:
        raise InputError(name, f"shape {array.shape} is not an image")
    axes = axes.upper() if axes else guess_axes(array.shape)
    alpha = int(dict(zip(axes, array.shape, strict=False)).get("S") == 4)
    return Series(name, axes, array.shape, array.dtype, array.__getitem__, alpha=alpha)
