"""Denoising a series block by block."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from csu_fast.inference.denoiser import Denoiser
from csu_fast.inference.devices import full_precision
from csu_fast.inference.ensembles import ENSEMBLES
from csu_fast.inference.gaps import fill_gaps
from csu_fast.inference.tiling import round_up, run_tiled
from csu_fast.io.series import Block, Piece, Series
from csu_fast.noise.calibration import Calibration

DTYPE_RULES = ("auto", "same", "float32")

# Small planes go through together, up to about this many pixels.
_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}


@dataclass(frozen=True)
class PredictionOptions:
    ensemble: str = "none"
    tile: int | None = None
    dtype: str = "auto"
    white: float | None = None

    def __post_init__(self) -> None:
        for name, known in ("ensemble", ENSEMBLES), ("dtype", DTYPE_RULES):
            if (value := getattr(self, name)) not in known:
                raise ValueError(f"{name} must be {' or '.join(known)}, not {value!r}")
        for name in "tile", "white":
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} must be positive, not {value}")

    def result_dtype(self, series: Series, calibration: Sequence[Calibration]) -> np.dtype:
        spoilt = series.dtype.kind != "f" and not all(c.survives_rounding for c in calibration)
        widen = self.dtype == "float32" or (self.dtype == "auto" and spoilt)
        return np.dtype(np.float32) if widen else series.dtype


def _store(values: NDArray, target: NDArray) -> None:
    if target.dtype.kind != "f":
        limits = np.iinfo(target.dtype)
        # A 64-bit maximum rounds up as a float, and would wrap on the way back.
        highest = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)
        np.clip(np.rint(values, out=values), limits.min, highest, out=values)
    np.copyto(target, values, casting="unsafe")


@dataclass(frozen=True)
class Predictor:
    denoiser: Denoiser
    calibration: Sequence[Calibration]  # of each group of one series
    device: torch.device
    options: PredictionOptions

    def blocks(self, series: Series, dtype: np.dtype) -> Iterator[Block]:
        """The denoised blocks in storage order. Reads only as far as it has been asked."""
        batch = max(1, _BATCH_PIXELS[self.device.type] // math.prod(series.plane_shape))
        source = series.blocks()
        while blocks := list(itertools.islice(source, batch)):
            # Alpha and noiseless channels keep the value they are given here.
            results = [Block(index, pixels.astype(dtype)) for index, pixels in blocks]
            pairs = [
                (piece, target.pixels)
                for block, result in zip(blocks, results, strict=True)
                for piece, target in zip(series.pieces(block), series.pieces(result), strict=True)
                if self.calibration[piece.group].has_noise
            ]
            if pairs and pairs[0][0].pixels.shape != series.plane_shape:
                for piece, target in pairs:
                    self._denoise_band(series, piece, target)
            else:
                planes = [(piece.group, piece.pixels, target) for piece, target in pairs]
                for start in range(0, len(planes), batch):
                    self.denoise_planes(planes[start : start + batch])
            yield from results

    def _denoise_band(self, series: Series, piece: Piece, target: NDArray) -> None:
        alignment, halo = self.denoiser.alignment, self.denoiser.halo + 3
        start = max(piece.rows.start - halo, 0) // alignment * alignment
        rows = slice(start, round_up(piece.rows.stop + halo, alignment))
        noisy = series.window(piece.group, piece.frame, rows)
        result = np.empty(noisy.shape, target.dtype)
        self.denoise_planes([(piece.group, noisy, result)])
        target[...] = result[:, piece.rows.start - start : piece.rows.stop - start]

    def denoise_planes(self, planes: Sequence[tuple[int, NDArray, NDArray]]) -> None:
        """Each is a group's number, a noisy plane, and the array that takes its result."""
        stack = np.stack([self.calibration[group].normalise(noisy) for group, noisy, _ in planes])
        # A grey network takes the channels of a colour image one by one.
        images = torch.from_numpy(stack).reshape(-1, self.denoiser.channels, *stack.shape[2:])
        denoise = functools.partial(ENSEMBLES[self.options.ensemble], self.denoiser)
        with torch.no_grad(), full_precision(self.device):
            images = fill_gaps(images)
            results = run_tiled(denoise, images, self.denoiser, self.device, self.options.tile)
        corrections = (results - images).reshape(stack.shape).numpy()
        for (group, noisy, target), correction in zip(planes, corrections, strict=True):
            _store(self.calibration[group].apply_correction(noisy, correction), target)
