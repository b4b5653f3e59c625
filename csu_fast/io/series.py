"""An n-dimensional image with named axes, read a block at a time."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io.overlap import read_ahead

Index = tuple[int, ...]
Selection = tuple[int | slice, ...]  # of the leading axes; its slices have no step

BAND_VALUES = 2**23
_LEAST_BAND_ROWS = 64  # a thinner band is nearly all halo
# Past these, a header is taken to be wrong.
_LIMITS = {"a piece that is read whole": 29, "a plane": 36, "an image": 44}


class Block(NamedTuple):
    """What is read and written at once. `index` places it in its series."""

    index: Selection  # type: ignore[assignment]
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


def check_size(name: object, shape: Index, what: str = "a piece that is read whole") -> None:
    if math.prod(shape) > 2 ** _LIMITS[what]:
        raise InputError(
            name, f"shape {shape} is past the limit of 2^{_LIMITS[what]} values for {what}"
        )


@dataclass(frozen=True)
class Series:
    """Y and X are the image, C holds independent channels and S the samples of one pixel. Three
    samples are a colour image. Every other axis counts frames.

    A *plane* is what a network sees, (depth, Y, X). A *group* is all planes of the same channels.
    A *block* is what is read and written at once: the planes that are stored together, or a band
    of their rows if they are large.
    """

    name: str
    axes: str
    shape: Index
    dtype: np.dtype
    read: Callable[[Selection], NDArray]  # any thread may call it
    alpha: int = 0  # trailing samples that are not intensities
    packed: bool = False  # the samples are the four sites of a Bayer cell
    reads_ahead: bool = False  # `blocks` reads in a thread of its own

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
        check_size(self.name, self.plane_shape, "a plane")
        check_size(self.name, self.shape, "an image")
        check_size(self.name, (self._row_values,))

    def _size(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    @property
    def lead_ndim(self) -> int:
        """How many leading axes a block has one entry of."""
        return min(self.axes.index(axis) for axis in "YXS" if axis in self.axes)

    @property
    def _row_values(self) -> int:
        return math.prod(self.shape[self.lead_ndim :]) // self._size("Y")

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

    @property
    def layout(self) -> Index:
        """Equal for two series whose planes pair up, however their axes are ordered."""
        return self.frame_count, self.group_count, *self.plane_shape

    def _locate(self, group: int, frame: int, rows: slice, columns: slice) -> Selection:
        depth = self.plane_shape[0]
        channel, sample = divmod(group * depth, self._samples)
        fixed: dict[str, int | slice] = {"Y": rows, "X": columns, "C": channel}
        fixed["S"] = slice(sample, sample + depth)
        position = map(int, np.unravel_index(frame, self.frame_shape))
        return tuple(fixed[axis] if axis in fixed else next(position) for axis in self.axes)

    def _as_plane(self, pixels: NDArray) -> NDArray:
        axes = [axis for axis in self.axes if axis in "SYX"]
        plane = pixels.transpose([axes.index(axis) for axis in "SYX" if axis in axes])
        return plane if "S" in axes else plane[None]

    def plane(self, group: int, frame: int) -> NDArray:
        return self.window(group, frame)

    def window(
        self, group: int, frame: int, rows: slice = slice(None), columns: slice = slice(None)
    ) -> NDArray:
        """Part of a plane. Reads no more of the file than its storage makes necessary."""
        return self._as_plane(self.read(self._locate(group, frame, rows, columns)))

    def cropped(self, rows: slice, columns: slice) -> "Series":
        """The same window of every plane."""
        parts = {"Y": rows, "X": columns}
        kept = [
            range(n)[parts.get(a, slice(None))] for a, n in zip(self.axes, self.shape, strict=True)
        ]

        def read(index: Selection) -> NDArray:
            places = itertools.zip_longest(kept, index, fillvalue=slice(None))
            moved: list[Any] = [along[at] for along, at in places]  # type: ignore[index]
            return self.read(
                tuple(slice(m.start, m.stop) if isinstance(m, range) else m for m in moved)
            )

        return dataclasses.replace(self, shape=tuple(map(len, kept)), read=read)

    def _bands(self) -> list[slice]:
        height = self._size("Y")
        even = math.ceil(height / math.ceil(height * self._row_values / BAND_VALUES))
        rows = max(even, min(_LEAST_BAND_ROWS, 4 * BAND_VALUES // self._row_values))
        return [slice(top, min(top + rows, height)) for top in range(0, height, rows)]

    @property
    def block_count(self) -> int:
        return math.prod(self.shape[: self.lead_ndim]) * len(self._bands())

    def block_indices(self) -> Iterator[Selection]:
        """In storage order, with the bands of a plane from top to bottom."""
        before_rows = (slice(None),) * (self.axes.index("Y") - self.lead_ndim)
        bands = self._bands()
        for lead in np.ndindex(self.shape[: self.lead_ndim]):
            for rows in bands:
                yield (*lead, *before_rows, rows)

    def blocks(self) -> Iterator[Block]:
        blocks = (Block(index, self.read(index)) for index in self.block_indices())
        if self.reads_ahead and self.block_count > 1:
            return read_ahead(blocks, lambda block: block.pixels.nbytes)
        return blocks

    def pieces(self, block: Block) -> Iterator[Piece]:
        depth, lead, rows = self.plane_shape[0], block.index[: self.lead_ndim], block.index[-1]
        assert isinstance(rows, slice)
        axes, pixels = self.axes[len(lead) :], block.pixels
        pixels = pixels.transpose(sorted(range(len(axes)), key=lambda i: "SYX".find(axes[i])))
        if "S" not in axes:
            pixels = pixels[..., None, :, :]
        outer = [axis for axis in self.axes if axis not in "SYX"]
        for within in np.ndindex(pixels.shape[:-3]):
            place: list[tuple[str, Any]] = list(zip(outer, (*lead, *within), strict=True))
            channel = dict(place).get("C", 0)
            position = [at for axis, at in place if axis != "C"]
            frame = int(np.ravel_multi_index(position, self.frame_shape)) if position else 0
            for sample in range(0, self._samples, depth):
                group = (channel * self._samples + sample) // depth
                yield Piece(group, frame, rows, pixels[within][sample : sample + depth])


def array_series(array: Any, axes: str | None = None, name: str = "array") -> Series:
    """Of anything with a shape, a dtype and NumPy's slicing, which is read only as it is needed.

    Of four samples the last is alpha.
    """
    shape = tuple(map(int, array.shape))
    if len(shape) < 2:
        raise InputError(name, f"shape {shape} is not an image")
    axes = axes.upper() if axes else guess_axes(shape)
    alpha = int(dict(zip(axes, shape, strict=False)).get("S") == 4)
    return Series(name, axes, shape, array.dtype, lambda index: np.asarray(array[index]), alpha)
