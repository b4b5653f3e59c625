"""A trained model."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from csu_fast.errors import InputError
from csu_fast.inference.archive import Archive, is_archive, read_archive
from csu_fast.inference.denoiser import Denoiser
from csu_fast.inference.devices import resolve_device
from csu_fast.inference.predictor import PredictionOptions, Predictor
from csu_fast.inference.published import read_published
from csu_fast.io.bayer import packed, unpack
from csu_fast.io.series import array_series
from csu_fast.networks import Network
from csu_fast.noise.calibration import Calibration, calibrate, natural_white

Image = TypeVar("Image", NDArray, Tensor)

_NATURAL = "natural"  # as a model's white: each image's own, by `natural_white`


def as_numpy(image: ArrayLike | Tensor) -> NDArray:
    if isinstance(image, Tensor):
        return (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
    return np.asarray(image)


class Model:
    """What `csu_fast.train` and `csu_fast.load` return.

    Attributes:
        networks: one for each kind of plane that it learnt from: "grey", "colour" or "raw".
        config: how it was trained, including the steps that it took.
        noise: the noise found in the training data, by series and channel.
    """

    def __init__(
        self,
        networks: Iterable[Network],
        config: dict[str, Any],
        noise: list[dict[str, Any]],
        device: torch.device,
    ) -> None:
        self.networks = {plane_kind(network.channels): network for network in networks}
        self.config = config
        self.noise = noise
        self.device = device
        for network in self.networks.values():
            network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        readout = config.get("readout")
        self._denoisers = {kind: Denoiser(one, readout) for kind, one in self.networks.items()}

    @property
    def takes_mosaics(self) -> bool:
        """Whether it reads every grey image as a Bayer mosaic."""
        return set(self.networks) == {"raw"}

    def predictor(
        self,
        name: str,
        channels: int,
        dtype: np.dtype,
        calibration: Sequence[Calibration],
        options: PredictionOptions | None = None,
    ) -> Predictor:
        """For one series."""
        kind, options = plane_kind(channels), options or PredictionOptions()
        denoiser = self._denoisers.get(kind, self._denoisers.get("grey"))
        if denoiser is None:
            known = " and ".join(self.networks)
            raise InputError(name, f"is {kind}, but the model was trained on {known} images")
        if scale := self.config.get("white"):
            white = options.white or scale
            if white == _NATURAL:
                white = natural_white(name, dtype, calibration)
            calibration = [dataclasses.replace(one, white=white) for one in calibration]
        return Predictor(denoiser, calibration, self.device, options)

    def predict(
        self,
        noisy: Image,
        *,
        axes: str | None = None,
        ensemble: str = "none",
        tile: int | None = None,
        dtype: str = "auto",
        offset: float | None = None,
        noise: float | None = None,
        white: float | None = None,
    ) -> Image:
        """Denoises an array or tensor, and returns one of the same kind and shape.

        Args:
            axes: a letter for each axis, such as "TCYX". By default the last two are Y and X,
                unless the last has at most 4 entries: then it holds colours or channels.
            ensemble: "none", or "flips" for the mean over the 8 flips and rotations.
            tile: the side of the pieces that it works in. The result does not depend on it.
            dtype: "same", "float32", or "auto": the same unless rounding would spoil the result.
            offset, noise: the mean and the noise's standard deviation, in place of estimates from
                `noisy`. Give both to treat the separate frames of one recording alike.
            white: for published weights and other models of a fixed scale, the value of white.
        """
        if noise is not None and not noise >= 0:
            raise ValueError(f"noise must not be negative, not {noise}")
        options = PredictionOptions(ensemble, tile, dtype, white)
        series = mosaic = array_series(as_numpy(noisy), axes)
        if self.takes_mosaics:
            series = packed(mosaic)
        given: dict[str, Any] = {
            name: np.full((series.plane_shape[0], 1, 1), float(value))
            for name, value in {"offset": offset, "noise": noise}.items()
            if value is not None
        }
        calibration = [dataclasses.replace(group, **given) for group in calibrate(series)]
        predictor = self.predictor(
            series.name, series.plane_shape[0], series.dtype, calibration, options
        )
        result = np.empty(series.shape, options.result_dtype(series, calibration))
        if dtype == "auto" and result.dtype != series.dtype:
            warnings.warn("returning float32: rounding would spoil this result", stacklevel=2)
        for index, pixels in predictor.blocks(series, result.dtype):
            result[index] = pixels
        if series.packed:
            result = unpack(result, mosaic.shape[-2:])
        if not isinstance(noisy, Tensor):
            return result
        keeps_dtype = noisy.is_floating_point() and dtype != "float32"
        return torch.from_numpy(result).to(noisy.device, noisy.dtype if keeps_dtype else None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as one safetensors file."""
        record = {"config": self.config, "noise": self.noise}
        Archive("model", self.networks, record).save(Path(path))


def plane_kind(channels: int) -> str:
    return {1: "grey", 3: "colour", 4: "raw"}[channels]


def load(path: str | os.PathLike[str], device: str | torch.device = "auto") -> Model:
    """Reads a model that `Model.save` wrote, or published DnCNN weights. Nothing is executed."""
    if not is_archive(Path(path)):
        network = read_published(Path(path))
        if network.channels not in (1, 3):
            raise InputError(path, f"is a DnCNN for {network.channels} channels, not 1 or 3")
        return Model([network], {"white": _NATURAL}, [], resolve_device(device))
    archive = read_archive(Path(path), "model")
    record = archive.record
    return Model(
        archive.networks.values(), record["config"], record["noise"], resolve_device(device)
    )
