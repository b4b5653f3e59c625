"""The report on a run of `csu-fast denoise`."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from csu_fast.cli.plan import Task
from csu_fast.inference.model import Model
from csu_fast.io.formats import open_series
from csu_fast.io.series import Piece
from csu_fast.report import Sample
from csu_fast.report.page import MOST_SIDE

_SAMPLES = 3


def samples_of(model: Model, tasks: Sequence[Task]) -> list[Sample]:
    """The middle of a few planes, spread over the files and their channels, in a single pass."""
    places = [
        (task, number, group)
        for task in tasks
        for number, series in enumerate(task.surveyed.series)
        for group, calibration in enumerate(series.calibration)
        if calibration.has_noise
    ]
    return [_sample(model, *place) for place in places[:: math.ceil(len(places) / _SAMPLES) or 1]]


def _sample(model: Model, task: Task, number: int, group: int) -> Sample:
    surveyed, summary = task.surveyed, task.surveyed.series[number]
    with open_series(surveyed.source, surveyed.axes, surveyed.bayer) as every:
        whole = every[number]
        starts = [max(side - MOST_SIDE, 0) // 2 for side in whole.plane_shape[1:]]
        series = whole.cropped(*(slice(start, start + MOST_SIDE) for start in starts))
        frame = series.frame_count // 2
        noisy = series.window(group, frame)
        piece, images = Piece(group, frame, slice(0, noisy.shape[1]), noisy), []
        for output in ["result", "uncertainty"][: 1 + bool(model.config.get("error_bars"))]:
            options = dataclasses.replace(task.options, ensemble="none", output=output)
            predictor = model.predictor(
                series.name, len(noisy), series.dtype, summary.calibration, options
            )
            images.append(np.empty(noisy.shape, np.float32))
            predictor.fill(series, [(piece, images[-1])])
    channel = f", channel {group}" if series.group_count > 1 else ""
    return Sample(f"{summary.name}{channel}", noisy, *images)
