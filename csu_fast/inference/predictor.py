"""Denoising a series block by block."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from csu_fast.inference.devices import full_precision
from csu_fast.inference.ensembles import ENSEMBLES
from csu_fast.inference.gaps import fill_gaps
from csu_fast.inference.tiling import pixels_that_fit, run_tiled
from csu_fast.io.series import Series
from csu_fast.networks import Network
from csu_fast.noise.calibration import Calibration

DTYPE_RULES = ("auto", "same", "float32")

# Small planes go through together, up to about this many pixels.
_BATCH_PIXELS = {"cpu": 2**18, "cuda": 2**23}


@dataclass(frozen=True)
class PredictionOptions:
    ensemble: str = "none"
    tile: int | None = None
    dtype: str = "auto"

    def __post_init__(self) -> None:
        for name, known in ("ensemble", ENSEMBLES), ("dtype", DTYPE_RULES):
            if (value := getattr(self, name)) not in known:
                raise ValueError(f"{name} must be {' or '.join(known)}, not {value!r}")
        if self.tile is not None and self.tile < 1:
            raise ValueError(f"tile must be positive, not {self.tile}")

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
    network: Network
    device: torch.device
    options: PredictionOptions

    def blocks(
        self, series: Series, calibration: Sequence[Calibration], dtype: np.dtype
    ) -> Iterator[NDArray]:
        """The denoised blocks in storage order. Reads only as far as it has been asked."""
        pixels = min(_BATCH_PIXELS[self.device.type], pixels_that_fit(self.network, self.device))
        batch = max(1, pixels // math.prod(series.plane_shape))
        source = series.blocks()
        while blocks := list(itertools.islice(source, batch)):
            # Alpha and noiseless channels keep the value they are given here.
            results = [block.astype(dtype) for _, block in blocks]
            planes = [
                (calibration[group], noisy, target)
                for (lead, block), result in zip(blocks, results, strict=True)
                for (group, noisy), (_, target) in zip(
                    series.planes_in(lead, block), series.planes_in(lead, result), strict=True
                )
                if calibration[group].has_noise
            ]
            for start in range(0, len(planes), batch):
                self._denoise_planes(planes[start : start + batch])
            yield from results

    def _denoise_planes(self, planes: Sequence[tuple[Calibration, NDArray, NDArray]]) -> None:
        stack = np.stack([calibration.normalise(noisy) for calibration, noisy, _ in planes])
        # A grey network takes the channels of a colour image one by one.
        images = torch.from_numpy(stack).reshape(-1, self.network.channels, *stack.shape[2:])
        denoiser = functools.partial(ENSEMBLES[self.options.ensemble], lambda x: self.network(x)[0])
        with torch.no_grad(), full_precision(self.device):
            images = fill_gaps(images)
            corrections = (
                run_tiled(denoiser, images, self.network, self.device, self.options.tile) - images
            )
        for (calibration, noisy, target), correction in zip(
            planes, corrections.reshape(stack.shape).numpy(), strict=True
        ):
            _store(calibration.apply_correction(noisy, correction), target)
