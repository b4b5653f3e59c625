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
from csu_fast.inference.kinds import Kind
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
        networks: one for each kind of plane that it learnt from: "grey", "colour" or "raw", with
            "-stack" if it draws on neighbouring planes and "-correlated" for correlated noise.
        config: how it was trained, including the steps that it took.
        noise: the noise found in the training data, by series and channel.
        curve: the training loss now and then, as (stage, step, loss).
    """

    def __init__(
        self,
        networks: dict[str, Network],
        config: dict[str, Any],
        noise: list[dict[str, Any]],
        device: torch.device,
        curve: Iterable[Sequence[Any]] = (),
    ) -> None:
        self.networks, self.config, self.noise, self.device = networks, config, noise, device
        self.curve = [tuple(point) for point in curve]
        for network in networks.values():
            network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._denoisers = {
            kind: Denoiser(network, config.get("readout"), config.get("keeps_mean", False))
            for kind, network in networks.items()
        }

    @property
    def takes_mosaics(self) -> bool:
        """Whether it reads every grey image as a Bayer mosaic."""
        return all(network.channels == 4 for network in self.networks.values())

    def predictor(
        self,
        name: str,
        channels: int,
        dtype: np.dtype,
        calibration: Sequence[Calibration],
        options: PredictionOptions | None = None,
    ) -> Predictor:
        """For one series."""
        options, denoisers = options or PredictionOptions(), []
        check_options(options, self.config)
        for group in calibration:
            kind = Kind(channels, group.stack is not None, group.correlated)
            if (nearest := kind.nearest(self.networks)) is None:
                ours, known = Kind(channels).name, " and ".join(self.networks)
                raise InputError(name, f"is {ours}, but the model was trained on {known} images")
            denoisers.append(self._denoisers[nearest])
        if scale := self.config.get("white"):
            white = options.white or scale
            if white == _NATURAL:
                white = natural_white(name, dtype, calibration)
            calibration = [dataclasses.replace(one, white=white) for one in calibration]
        return Predictor(denoisers, calibration, self.device, options)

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
        return self._apply(
            noisy, PredictionOptions(ensemble, tile, dtype, white), axes, offset, noise
        )

    def uncertainty(
        self,
        noisy: Image,
        *,
        axes: str | None = None,
        tile: int | None = None,
        offset: float | None = None,
        noise: float | None = None,
    ) -> Image:
        """The standard deviation of the error in `predict`'s result, as float32 in its units."""
        options = PredictionOptions(tile=tile, dtype="float32", output="uncertainty")
        return self._apply(noisy, options, axes, offset, noise)

    def _apply(
        self,
        noisy: Image,
        options: PredictionOptions,
        axes: str | None,
        offset: float | None,
        noise: float | None,
    ) -> Image:
        if noise is not None and not noise >= 0:
            raise ValueError(f"noise must not be negative, not {noise}")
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
        dtype = options.result_dtype(series, calibration)
        if options.dtype == "auto" and dtype != series.dtype:
            warnings.warn("returning float32: rounding would spoil this result", stacklevel=3)
        result = predictor.array(series, dtype)
        if series.packed:
            result = unpack(result, mosaic.shape[-2:])
        if not isinstance(noisy, Tensor):
            return result
        keeps_dtype = noisy.is_floating_point() and options.dtype != "float32"
        return torch.from_numpy(result).to(noisy.device, noisy.dtype if keeps_dtype else None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as one safetensors file."""
        record = {"config": self.config, "noise": self.noise, "curve": self.curve}
        Archive("model", self.networks, record).save(Path(path))


def check_options(options: PredictionOptions, config: dict[str, Any]) -> None:
    """Whether a model that is trained by `config` can give what `options` ask for."""
    if options.output == "uncertainty" and not config.get("error_bars"):
        raise ValueError("uncertainty needs a model from the default method, csu")


def load(path: str | os.PathLike[str], device: str | torch.device = "auto") -> Model:
    """Reads a model that `Model.save` wrote, or published DnCNN weights. Nothing is executed."""
    if not is_archive(Path(path)):
        network = read_published(Path(path))
        if network.channels not in (1, 3):
            raise InputError(path, f"is a DnCNN for {network.channels} channels, not 1 or 3")
        networks: dict[str, Network] = {Kind(network.channels).name: network}
        return Model(networks, {"white": _NATURAL}, [], resolve_device(device))
    archive = read_archive(Path(path), "model")
    config, noise, curve = (archive.record[key] for key in ("config", "noise", "curve"))
    return Model(archive.networks, config, noise, resolve_device(device), curve)
