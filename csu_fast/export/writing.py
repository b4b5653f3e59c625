"""Choosing what to export, and at which scale."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.export.bioimage_package import package_bytes
from csu_fast.export.onnx_file import onnx_bytes
from csu_fast.export.portable import Example, Portable
from csu_fast.inference.model import Model, plane_kind
from csu_fast.inference.predictor import PredictionOptions
from csu_fast.io.formats import Source, open_series
from csu_fast.io.image_file import replacing
from csu_fast.io.series import array_series
from csu_fast.methods import METHODS
from csu_fast.noise.calibration import Calibration, calibrate
from csu_fast.noise.synthesis import generate_scene, photograph

FORMATS = {".onnx": onnx_bytes, ".zip": package_bytes}

_FLOAT = np.dtype(np.float32)


def export(
    model: Model,
    path: str | os.PathLike[str],
    *,
    like: Source | None = None,
    white: float | None = None,
    kind: str | None = None,
) -> None:
    """Writes ONNX if `path` ends in .onnx, or a BioImage.IO package if it ends in .zip.

    Args:
        like: an array or image file whose offset and noise level the export keeps. Without it, the
            export measures each image that it is given.
        white: for published weights and other models of a fixed scale, the value of white.
        kind: "grey" or "colour", for a model that has a network for each.
    """
    path, options = Path(path), PredictionOptions(white=white)
    if path.suffix.lower() not in FORMATS:
        raise InputError(path, "must end in .onnx, or in .zip for a BioImage.IO package")
    network, method = model.networks[_chosen_kind(model, kind)], model.config.get("readout")
    if method and METHODS[method].grid > 1:
        raise ValueError(
            f"a {method} model predicts with csu_fast's own masking ops, which other programs lack;"
            " train a student of it, with --teacher, and export that"
        )
    scale = model.config.get("white")
    if isinstance(scale, str) and white is None and like is None:
        raise ValueError("published weights need the value of white: give --white or --like")

    noisy = _generate(network.channels)
    dtype, calibration = _FLOAT, calibrate(array_series(noisy, "SYX"))[0]
    measured = calibration
    if like is not None:
        dtype, calibration = _calibration_of(like, network.channels)
    predictor = model.predictor("the export", network.channels, dtype, [calibration], options)
    fixed = predictor.calibration[0] if like is not None or scale else None
    if fixed is not None:
        # A model of a fixed scale expects values between its zero and its white.
        normalised = noisy / noisy.max() if scale else measured.normalise(noisy)
        noisy = (fixed.zero + fixed.unit * normalised).astype(_FLOAT)
    ((_, denoised),) = predictor.blocks(array_series(noisy, "SYX"), _FLOAT)
    encode = FORMATS[path.suffix.lower()]
    data = encode(Portable(network, method, fixed), Example(noisy[None], denoised[None]))
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def _chosen_kind(model: Model, kind: str | None) -> str:
    kinds = [name for name in model.networks if name != "raw"]
    if not kinds:
        raise ValueError("a model for Bayer mosaics cannot be exported")
    if kind is None and len(kinds) == 1:
        return kinds[0]
    if kind is None or kind not in kinds:
        raise ValueError(f"--kind must be {' or '.join(kinds)} for this model")
    return kind


def _calibration_of(like: Source, channels: int) -> tuple[np.dtype, Calibration]:
    with open_series(like, None) as (series, *_):
        if (series.group_count, series.plane_shape[0]) != (1, channels):
            kind = plane_kind(channels)
            raise InputError(
                series.name, f"must hold one {kind} image or stack, as the export will"
            )
        (calibration,) = calibrate(series)
        if not calibration.has_noise:
            raise InputError(series.name, "has no noise to take a level from")
        return series.dtype, calibration


def _generate(channels: int) -> NDArray:
    """An export holds none of its owner's images. Unequal sides keep a trace from tying them."""
    rng = np.random.default_rng(0)
    planes = [photograph(generate_scene(128, rng), rng)[0] for _ in range(channels)]
    return np.stack(planes)[:, :96].astype(_FLOAT)
