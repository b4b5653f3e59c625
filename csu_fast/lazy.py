"""dask and xarray arrays. Neither library is imported until one of its arrays arrives."""

import dataclasses
import functools
import math
import sys
import threading
import uuid
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io.series import BAND_VALUES, Block, Series, array_series
from csu_fast.noise.stacks import CONTEXT, StackAxis

if TYPE_CHECKING:
    from csu_fast.inference.predictor import Predictor

_NAMES = {
    "Y": "y row rows height",
    "X": "x col column columns width",
    "C": "c ch channel channels band",
    "S": "s sample samples rgb rgba colour color",
    "T": "t time",
    "Z": "z",
}
_AXES = {name: axis for axis, names in _NAMES.items() for name in names.split()}
_MENDING_REACH = 4  # of the repair of gaps and hot pixels, which comes before the network
# One chunk already keeps every core, or the GPU, busy.
_ONE_AT_A_TIME = threading.Lock()


def _is_a(array: object, module: str, name: str) -> bool:
    return isinstance(array, getattr(sys.modules.get(module), name, ()))


def is_lazy(array: object) -> bool:
    """Whether it is a dask array or a DataArray."""
    return _is_a(array, "dask.array", "Array") or _is_a(array, "xarray", "DataArray")


def axes_of(array: Any) -> str | None:
    """What a DataArray's dims say. None for any other array."""
    return axes_from_names(array.dims) if _is_a(array, "xarray", "DataArray") else None


def axes_from_names(names: Iterable[Hashable]) -> str | None:
    """None if no name is known. Unless they are named, Y and X are the last unknown ones."""
    axes = "".join(_AXES.get(str(name).lower(), "Q") for name in names)
    if not axes.strip("Q"):
        return None
    for axis in "XY":
        if axis not in axes:
            axes = axis.join(axes.rsplit("Q", 1))
    return axes


def predict(predictor: "Predictor", series: Series, array: Any, dtype: np.dtype) -> Any:
    """An array like `array`, which `series` describes. A dask array's is computed on demand."""
    if series.packed:
        raise InputError(series.name, "a Bayer mosaic must be a NumPy array or a tensor")
    if _is_a(array, "dask.array", "Array"):
        return _predict_by_chunk(predictor, series, array, dtype)
    if _is_a(array, "xarray", "DataArray"):
        result = array.copy(deep=False, data=predict(predictor, series, array.data, dtype))
        result.encoding = {}  # the input file's dtype would round the result when it is saved
        return result
    return predictor.array(series, dtype)


def _predict_by_chunk(predictor: "Predictor", series: Series, array: Any, dtype: np.dtype) -> Any:
    from dask.array.overlap import ensure_minimum_chunksize, overlap

    chunks, halos = list(array.chunks), [0] * array.ndim
    alignment = math.lcm(*(denoiser.alignment for denoiser in predictor.denoisers))
    # A model that keeps the mean gets whole planes, unless even one in memory would be cut up.
    is_modest = math.prod(series.plane_shape) <= BAND_VALUES
    reach = max(math.inf if d.keeps_mean and is_modest else d.halo for d in predictor.denoisers)
    stack_axes = _stack_axes(predictor, series)
    for number, (axis, length) in enumerate(zip(series.axes, series.shape, strict=True)):
        if axis in "YX":
            # Chunks that start on the network's grid give the result of the whole image.
            halo = alignment * math.ceil(min(reach + _MENDING_REACH, length) / alignment)
            step = max(alignment * math.ceil(array.chunksize[number] / alignment), 2 * halo)
            starts = range(0, max(length - halo, 1), step)
            chunks[number], halos[number] = tuple(np.diff([*starts, length]).tolist()), halo
        elif axis == "S":
            chunks[number] = (length,)
        elif number in stack_axes:
            halos[number] = min(max(CONTEXT), length)
            chunks[number] = ensure_minimum_chunksize(halos[number], chunks[number])
    halos = [halo * (len(sizes) > 1) for halo, sizes in zip(halos, chunks, strict=True)]
    padded = overlap(array.rechunk(tuple(chunks)), tuple(halos), "none", allow_rechunk=False)
    return padded.map_blocks(
        functools.partial(_predict_chunk, predictor, series.axes, stack_axes, chunks, halos, dtype),
        name=f"denoise-{uuid.uuid4().hex}",  # or dask would hash the model for a name
        chunks=tuple(chunks),
        meta=np.empty((0,) * array.ndim, dtype),
    ).rechunk(array.chunks)


def _frame_axes(axes: str) -> list[int]:
    return [number for number, axis in enumerate(axes) if axis not in "YXCS"]


def _stack_along(number: int, axes: str, shape: Sequence[int]) -> StackAxis:
    stride = math.prod(shape[later] for later in _frame_axes(axes) if later > number)
    return StackAxis(stride, shape[number])


def _stack_axes(predictor: "Predictor", series: Series) -> list[int | None]:
    """For each group, the axis along which its network looks at neighbouring planes."""
    numbers = {_stack_along(n, series.axes, series.shape): n for n in _frame_axes(series.axes)}
    return [
        numbers[group.stack] if group.stack and denoiser.context else None
        for group, denoiser in zip(predictor.calibration, predictor.denoisers, strict=True)
    ]


@dataclasses.dataclass(frozen=True)
class _Chunk(Series):
    """Its planes outside `kept` are only context for the others, so they are not denoised."""

    kept: tuple[slice, ...] = ()

    def blocks(self) -> Iterator[Block]:
        for block in super().blocks():
            places = zip(block.index, self.kept, strict=False)
            if all(part.start <= at < part.stop for at, part in places if isinstance(at, int)):
                yield block


def _predict_chunk(
    predictor: "Predictor",
    axes: str,
    stack_axes: Sequence[int | None],
    chunks: Sequence[Sequence[int]],
    halos: Sequence[int],
    dtype: np.dtype,
    pixels: NDArray,
    block_id: Sequence[int],
) -> NDArray:
    kept = tuple(
        slice(start := halo * (at > 0), start + sizes[at])
        for at, sizes, halo in zip(block_id, chunks, halos, strict=True)
    )
    chunk = _Chunk(**vars(array_series(pixels, axes)), kept=kept)
    first = 0
    if (number := axes.find("C")) >= 0:
        first = sum(chunks[number][: block_id[number]]) * chunk.group_count // chunk.shape[number]
    groups = slice(first, first + chunk.group_count)
    calibration = [
        dataclasses.replace(group, stack=None if n is None else _stack_along(n, axes, chunk.shape))
        for group, n in zip(predictor.calibration[groups], stack_axes[groups], strict=True)
    ]
    local = dataclasses.replace(
        predictor, denoisers=predictor.denoisers[groups], calibration=calibration
    )
    with _ONE_AT_A_TIME:
        return local.array(chunk, dtype)[kept]
