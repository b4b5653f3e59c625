"""Choosing what to export, and at which scale."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.export.bioimage_package import package_bytes
from csu_fast.export.onnx_file import onnx_bytes
from csu_fast.export.portable import Example, Portable, tile_halo
from csu_fast.inference.kinds import Kind
from csu_fast.inference.model import Model
from csu_fast.inference.predictor import PredictionOptions
from csu_fast.io.formats import Source, open_series
from csu_fast.io.partials import replacing
from csu_fast.io.series import array_series
from csu_fast.methods import METHODS
from csu_fast.networks import Network
from csu_fast.noise.calibration import Calibration, calibrate
from csu_fast.noise.grain import Grain
from csu_fast.noise.stacks import StackAxis
from csu_fast.noise.synthesis import generate_scene, photograph

FORMATS = {".onnx": onnx_bytes, ".zip": package_bytes}

_STEP = 32  # a multiple of every network's alignment
_FLOAT = np.dtype(np.float32)


def export(
    model: Model,
    path: str | os.PathLike[str],
    *,
    like: NDArray | str | os.PathLike[str] | None = None,
    channel: int | None = None,
    white: float | None = None,
    kind: str | None = None,
) -> None:
    """Writes ONNX if `path` ends in .onnx, or a BioImage.IO package if it ends in .zip.

    Args:
        like: an array or image file whose offset and noise level the export keeps. Without it, the
            export measures each image that it is given.
        channel: which of `like`'s, counting from 0, if it has several.
        white: for published weights and other models of a fixed scale, the value of white.
        kind: which of `model.networks`, if it has several. By default, the one that suits `like`.
    """
    path = Path(path)
    if (encode := FORMATS.get(path.suffix.lower())) is None:
        raise InputError(path, "must end in .onnx, or in .zip for a BioImage.IO package")
    if like is None and channel is not None:
        raise ValueError("--channel goes with --like")
    source = Path(like) if isinstance(like, str | os.PathLike) else like
    dtype, given = (_FLOAT, None) if source is None else _calibration_of(source, channel)
    kind = _chosen_kind(model, kind, given)
    network, scale = model.networks[kind], model.config.get("white")
    _check_portable(Kind.named(kind), model.config, given, white)

    noisy = _generate(network)
    levels = np.array([(one.mean(dtype=float), Grain(one).level) for one in noisy])
    measured = Calibration(levels[:, :1, None], levels[:, 1:, None])
    stack = StackAxis(1, noisy.shape[1]) if network.context else None
    calibration = dataclasses.replace(given or measured, stack=stack, hot_jump=None)
    predictor = Model({kind: network}, model.config, [], model.device).predictor(
        "the export", network.channels, dtype, [calibration], PredictionOptions(white=white)
    )
    fixed = predictor.calibration[0] if given or scale else None
    if fixed is not None:
        # A model of a fixed scale expects values between its zero and its white.
        planes = noisy.swapaxes(0, 1)
        normalised = planes / planes.max() if scale else measured.normalise(planes)
        noisy = (fixed.zero + fixed.unit * normalised).swapaxes(0, 1).astype(_FLOAT, order="C")
    pair = noisy, predictor.array(array_series(noisy, "SZYX"), _FLOAT)
    example = Example(*(one[None] if network.context else one[None, :, 0] for one in pair))
    data = encode(Portable(network, model.config, fixed), example)
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def _calibration_of(like: Source, channel: int | None) -> tuple[np.dtype, Calibration]:
    with open_series(like, None) as (series, *_):
        if channel is None and series.group_count > 1:
            raise InputError(series.name, "has several channels: choose one with --channel")
        if (channel := channel or 0) not in range(series.group_count):
            raise InputError(series.name, f"has no channel {channel}, counting from 0")
        calibration = calibrate(series)[channel]
        if not calibration.has_noise:
            raise InputError(series.name, "has no noise to take a level from")
        return series.dtype, calibration


def _chosen_kind(model: Model, kind: str | None, like: Calibration | None) -> str:
    kinds = list(model.networks)
    if like is not None:
        channels = len(like.noise)
        if not (kinds := [name for name in kinds if model.networks[name].channels == channels]):
            raise ValueError(f"--like is {Kind(channels).name}, and the model is not")
        kind = kind or Kind(channels, like.stack is not None, like.correlated).nearest(kinds)
    if kind is None and len(kinds) == 1:
        return kinds[0]
    if kind is None or kind not in kinds:
        raise ValueError(f"--kind must be {' or '.join(kinds)} for this model")
    return kind


def _check_portable(
    kind: Kind, config: dict[str, Any], like: Calibration | None, white: float | None
) -> None:
    method, scale = config.get("readout"), config.get("white")
    if kind.channels == 4:
        raise ValueError("a model for Bayer mosaics cannot be exported")
    if method and METHODS[method].grid > 1:
        raise ValueError(
            f"a {method} model predicts with csu_fast's own masking ops, which other programs lack;"
            " train a student of it, with --teacher, and export that"
        )
    if like is None and white is None and isinstance(scale, str):
        raise ValueError("published weights need the value of white: give --white or --like")
    if like is None and kind.correlated and not scale:
        raise ValueError("an export cannot measure correlated noise by itself: give --like")


def _generate(network: Network) -> NDArray:
    """(C, Z, Y, X). An export holds none of its owner's images.

    Unequal sides keep a trace from tying them together.
    """
    rng, depth = np.random.default_rng(0), 1 + network.context
    rows = 2 * tile_halo(network) + 2 * _STEP
    scenes = np.stack([generate_scene(rows + _STEP, rng)[:rows] for _ in range(network.channels)])
    return photograph(scenes[:, None].repeat(depth, axis=1), rng)[0].astype(_FLOAT)
