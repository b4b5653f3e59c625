"""Learning and denoising, away from the interface's thread."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import psutil
from napari.qt.threading import WorkerBase, WorkerBaseSignals
from numpy.typing import NDArray
from qtpy.QtCore import Signal

from csu_fast import api
from csu_fast.errors import InputError
from csu_fast.inference.predictor import PredictionOptions
from csu_fast.io.series import Block, Series, array_series
from csu_fast.noise.calibration import calibrate

_NAME = "The layer"
_BYTES_PER_VALUE = 12  # the input, the result and the uncertainty


class Outcome(NamedTuple):
    denoised: NDArray
    uncertainty: NDArray | None


class _CancelledError(Exception):
    pass


@dataclass(frozen=True, kw_only=True)
class _Watched(Series):
    advance: Callable[[float], None]  # takes the share of the blocks that has been read

    def blocks(self) -> Iterator[Block]:
        count = self.block_count
        for number, block in enumerate(super().blocks()):
            self.advance(number / count)
            yield block


class _Signals(WorkerBaseSignals):
    progressed = Signal(str, float)  # the activity, and the share of it that is done
    trained = Signal(object)


class DenoiseWorker(WorkerBase):
    """With no `model` it learns one first, for `seconds` or else for the default budget."""

    def __init__(
        self, image: Any, axes: str, model: api.Model | None, seconds: float | None
    ) -> None:
        super().__init__(SignalsClass=_Signals)
        self._image, self._axes, self._model, self._seconds = image, axes, model, seconds

    def work(self) -> Outcome | None:
        try:
            return self._denoise()
        except _CancelledError:
            return None

    def _denoise(self) -> Outcome:
        if _BYTES_PER_VALUE * math.prod(self._image.shape) > psutil.virtual_memory().available:
            raise InputError(
                _NAME, "would not fit in memory with its results; use csu-fast denoise"
            )
        image, axes, model = np.asarray(self._image), self._axes, self._model
        series = array_series(image, axes, _NAME)
        if model is None:
            model = api.train(
                image,
                axes=axes,
                seconds=self._seconds,
                progress=lambda _, done: self._advance("Learning", done),
            )
            self.trained.emit(model)
        self._advance("Measuring the noise", 0)
        calibration = calibrate(series)

        def predict(activity: str, options: PredictionOptions) -> NDArray:
            depth, dtype = series.plane_shape[0], options.result_dtype(series, calibration)
            predictor = model.predictor(series.name, depth, series.dtype, calibration, options)
            advance = functools.partial(self._advance, activity)
            return predictor.array(_Watched(**vars(series), advance=advance), dtype)

        denoised = predict("Denoising", PredictionOptions())
        if not model.config.get("error_bars"):
            return Outcome(denoised, None)
        return Outcome(denoised, predict("Uncertainty", PredictionOptions(output="uncertainty")))

    def _advance(self, activity: str, done: float) -> None:
        if self.abort_requested:
            raise _CancelledError
        self.progressed.emit(activity, done)
