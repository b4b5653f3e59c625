"""Denoising a series block by block."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from csu_fast.engine import PRECISIONS
from csu_fast.errors import InputError
from csu_fast.inference.branches import Pass
from csu_fast.inference.devices import predicting
from csu_fast.inference.ensembles import ENSEMBLES, Ensemble
from csu_fast.inference.gaps import GAP_REACH, fill_gaps
from csu_fast.inference.tiling import round_up, run_tiled
from csu_fast.io.lazy import ChunkCache
from csu_fast.io.series import Block, Piece, Series
from csu_fast.networks.base import WHOLE_IMAGE
from csu_fast.noise.calibration import Calibration

DTYPE_RULES = ("auto", "same", "float32")

# Small planes go through together, up to about this many pixels.
_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}
_CONTEXT_BYTES = 2**26  # of neighbouring planes, kept ready


@dataclass(frozen=True)
class PredictionOptions:
    ensemble: str = "none"
    tile: int | None = None
    dtype: str = "auto"
    white: float | None = None
    output: str = "result"  # or one of the maps "uncertainty" and "spread"
    precision: str = "float32"

    def __post_init__(self) -> None:
        for name, known in (
            ("ensemble", ENSEMBLES),
            ("dtype", DTYPE_RULES),
            ("precision", PRECISIONS),
        ):
            if (value := getattr(self, name)) not in known:
                raise ValueError(f"{name} must be {' or '.join(known)}, not {value!r}")
        if (self.output, self.ensemble) == ("spread", "none"):
            raise ValueError("the spread is of an ensemble's branches, so choose an ensemble")
        for name in "tile", "white":
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} must be positive, not {value}")

    def result_dtype(self, series: Series, calibration: Sequence[Calibration]) -> np.dtype:
        spoilt = series.dtype.kind != "f" and not all(c.survives_rounding for c in calibration)
        widen = self.dtype == "float32" or (self.dtype == "auto" and spoilt)
        return np.dtype(np.float32) if widen or self.output != "result" else series.dtype


def _store(values: NDArray, target: NDArray) -> None:
    if target.dtype.kind != "f":
        limits = np.iinfo(target.dtype)
        # A 64-bit maximum rounds up as a float, and would wrap on the way back.
        highest = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)
        np.clip(np.rint(values, out=values), limits.min, highest, out=values)
    np.copyto(target, values, casting="unsafe")


class _Work(NamedTuple):
    group: int
    noisy: NDArray  # the piece, without its hot pixels
    inputs: NDArray  # (planes, depth, rows, columns): normalised, with its halo and its context
    kept: slice  # the piece's rows among those
    target: NDArray


@dataclass(frozen=True)
class Predictor:
    """Its sequences have an entry for each group of one series."""

    denoisers: Sequence[Ensemble]
    calibration: Sequence[Calibration]
    device: torch.device
    options: PredictionOptions

    def blocks(
        self, series: Series, dtype: np.dtype, source: Iterator[Block] | None = None
    ) -> Iterator[Block]:
        """The results for `source`, or for all blocks. Reads only as far as it has been asked."""
        whole = any(denoiser.halo == WHOLE_IMAGE for denoiser in self.denoisers)
        if whole and math.prod(series.plane_shape[1:]) > WHOLE_IMAGE:
            cause = "this network or ensemble takes whole planes, of at most 2048×2048 pixels"
            raise InputError(series.name, cause)
        source, cache = source or series.blocks(), ChunkCache(_CONTEXT_BYTES)
        while blocks := list(itertools.islice(source, self._batch(series))):
            # Alpha and noiseless channels keep the value they are given here.
            results = [
                Block(
                    index, pixels.astype(dtype) if self._denoises else np.zeros_like(pixels, dtype)
                )
                for index, pixels in blocks
            ]
            self.fill(
                series,
                [
                    (piece, target.pixels)
                    for block, result in zip(blocks, results, strict=True)
                    for piece, target in zip(*map(series.pieces, (block, result)), strict=True)
                ],
                cache,
            )
            yield from results

    def array(self, series: Series, dtype: np.dtype) -> NDArray:
        result = np.empty(series.shape, dtype)
        for index, pixels in self.blocks(series, dtype):
            result[index] = pixels
        return result

    def fill(
        self,
        series: Series,
        pieces: Sequence[tuple[Piece, NDArray]],
        cache: ChunkCache | None = None,
    ) -> None:
        """Writes each piece's result to the array beside it, unless the piece has no noise."""

        def batch_key(pair: tuple[Piece, NDArray]) -> tuple[int, ...]:
            group, _, rows, _ = pair[0]
            upright = self.calibration[group].has_direction
            return self.denoisers.index(self.denoisers[group]), upright, rows.start, rows.stop

        noisy = [pair for pair in pieces if self.calibration[pair[0].group].has_noise]
        for _, alike in itertools.groupby(sorted(noisy, key=batch_key), batch_key):
            while batch := list(itertools.islice(alike, self._batch(series))):
                self._run([self._prepare(series, *pair, cache) for pair in batch])

    @property
    def _denoises(self) -> bool:
        return self.options.output == "result"

    def _batch(self, series: Series) -> int:
        return max(1, _BATCH_PIXELS[self.device.type] // math.prod(series.plane_shape))

    def _prepare(
        self, series: Series, piece: Piece, target: NDArray, cache: ChunkCache | None
    ) -> _Work:
        group, frame, rows, pixels = piece
        denoiser, calibration = self.denoisers[group], self.calibration[group]
        halo, alignment = denoiser.halo + GAP_REACH + 1, denoiser.alignment
        start = max(rows.start - halo, 0) // alignment * alignment
        read = slice(start, round_up(rows.stop + halo, alignment))
        if pixels.shape != series.plane_shape:
            pixels = series.window(group, frame, read)
        pixels = calibration.mended(pixels)
        inputs = calibration.normalise(pixels)[None]
        if denoiser.context:
            context = calibration.context(series, group, frame, read, cache=cache)
            inputs = np.stack([inputs[0], *context])
        kept = slice(rows.start - start, rows.stop - start)
        return _Work(group, pixels[:, kept], inputs, kept, target)

    def _run(self, batch: Sequence[_Work]) -> None:
        first, denoiser = batch[0], self.denoisers[batch[0].group]
        stack = torch.from_numpy(np.stack([work.inputs for work in batch]))
        # A grey network takes the channels of a colour image one by one.
        images = stack.unflatten(2, (-1, denoiser.channels)).transpose(1, 2).flatten(2, 3)
        with torch.no_grad(), predicting(self.device, self.options.precision):
            images = fill_gaps(images.flatten(0, 1))
            function = self._function(denoiser, self.calibration[first.group].has_direction)
            results = run_tiled(function, images, denoiser, self.device, self.options.tile)
        results = results[:, :, first.kept]
        if self._denoises:
            results = _corrections(results, images[:, :, first.kept], denoiser.keeps_mean)
        for work, values in zip(
            batch, results.reshape(-1, *first.noisy.shape).numpy(), strict=True
        ):
            values *= self.calibration[work.group].unit.astype(np.float32)
            # Either way, a pixel that is not finite stays so.
            with np.errstate(invalid="ignore"):
                _store(values + (work.noisy if self._denoises else 0 * work.noisy), work.target)

    def _function(self, ensemble: Ensemble, upright: bool) -> Pass:
        if self.options.output == "uncertainty":
            return ensemble.denoiser.uncertainty
        return functools.partial(ensemble if self._denoises else ensemble.spread, upright=upright)


def _corrections(results: Tensor, inputs: Tensor, keeps_mean: bool) -> Tensor:
    corrections = results.sub_(inputs[:, : results.shape[1]])
    return corrections.sub_(corrections.mean((2, 3), keepdim=True)) if keeps_mean else corrections
