"""A trained model."""

import dataclasses
import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from csu_fast import lazy
from csu_fast.errors import InputError
from csu_fast.inference.archive import Archive
from csu_fast.inference.denoiser import Denoiser
from csu_fast.inference.ensembles import Ensemble
from csu_fast.inference.kinds import Kind
from csu_fast.inference.predictor import PredictionOptions, Predictor
from csu_fast.io.bayer import packed, unpack
from csu_fast.io.series import array_series
from csu_fast.networks import Network
from csu_fast.networks.foreign import Foreign
from csu_fast.noise.calibration import Calibration, calibrate, natural_white

Image = TypeVar("Image", NDArray, Tensor)

NATURAL = "natural"  # as a model's white: each image's own, by `natural_white`


def as_array(image: Any) -> Any:
    """Something that slices as NumPy does. An array that is not in memory stays where it is."""
    if isinstance(image, str | os.PathLike):
        raise InputError(image, "is a path: give an array, or use the command csu-fast denoise")
    if isinstance(image, Tensor):
        return (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
    return image if hasattr(image, "shape") else np.asarray(image)


class Model:
    """What `csu_fast.train` and `csu_fast.load` return.

    Attributes:
        networks: one for each kind of plane that it learnt from: "grey", "colour" or "raw", with
            "-stack" if it draws on neighbouring planes and "-correlated" for correlated noise.
        config: how it was trained, including the steps that it took.
        noise: the noise found in the training data, by series and channel.
        curve: the training loss now and then, as (stage, step, loss).
        fusions: for the ensemble "fusion": each kind's "fusion-KIND", and any "teacher-KIND".
    """

    def __init__(
        self,
        networks: dict[str, Network],
        config: dict[str, Any],
        noise: list[dict[str, Any]],
        device: torch.device,
        curve: Iterable[Sequence[Any]] = (),
        fusions: dict[str, Network] | None = None,
    ) -> None:
        self.networks, self.config, self.noise, self.device = networks, config, noise, device
        self.curve = [tuple(point) for point in curve]
        self.fusions = fusions or {}
        for network in (networks | self.fusions).values():
            network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._ensembles: dict[tuple[str, str, str], Ensemble] = {}

    def ensemble(self, kind: str, name: str, precision: str = "float32") -> Ensemble:
        """The network of that kind, as it maps normalised images in the ensemble of that name."""
        if (kind, name, precision) not in self._ensembles:
            config, fusions = self.config, self.fusions if name == "fusion" else {}
            teacher = fusions.get(f"teacher-{kind}")
            self._ensembles[kind, name, precision] = Ensemble(
                Denoiser(
                    self.networks[kind],
                    config.get("readout"),
                    config.get("keeps_mean", False),
                    precision,
                ),
                # A kind of plane that had no noise to learn from has no fusion.
                "flips" if name == "fusion" and f"fusion-{kind}" not in fusions else name,
                fusions.get(f"fusion-{kind}"),
                None if teacher is None else Denoiser(teacher, precision=precision),
                clips=bool(config.get("white")),
            )
        return self._ensembles[kind, name, precision]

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
            denoisers.append(self.ensemble(nearest, options.ensemble, options.precision))
        if scale := self.config.get("white"):
            white = options.white or scale
            if white == NATURAL:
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
        precision: str = "float32",
    ) -> Image:
        """Denoises an array or tensor, and returns one of the same kind and shape.

        Args:
            axes: a letter for each axis, such as "TCYX". By default the last two are Y and X,
                unless the last has at most 4 entries: then it holds colours or channels.
            ensemble: "none"; "flips" for the mean over the 8 flips and rotations; "fusion" for a
                model that was trained with one; or the means "masks" and "joint".
            tile: the side of the pieces that it works in. The result does not depend on it.
            dtype: "same", "float32", or "auto": the same unless rounding would spoil the result.
            offset, noise: the mean and the noise's standard deviation, in place of estimates from
                `noisy`. Give both to treat the separate frames of one recording alike.
            white: for published weights and other models of a fixed scale, the value of white.
            precision: "mixed" is quicker for wide networks. It errs by up to a few thousandths of
                the local contrast, and by that much the result then depends on `tile`.
        """
        options = PredictionOptions(ensemble, tile, dtype, white, precision=precision)
        return self._apply(noisy, options, axes, offset, noise)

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

    def spread(
        self,
        noisy: Image,
        *,
        axes: str | None = None,
        ensemble: str = "flips",
        tile: int | None = None,
        white: float | None = None,
    ) -> Image:
        """How far an ensemble's branches disagree, as a standard deviation. They share most of
        their error, so it is far below `uncertainty`.
        """
        options = PredictionOptions(ensemble, tile, "float32", white, "spread")
        return self._apply(noisy, options, axes, None, None)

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
        series = mosaic = array_series(as_array(noisy), axes or lazy.axes_of(noisy))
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
        if lazy.is_lazy(noisy):
            return lazy.predict(predictor, series, noisy, dtype)
        result = predictor.array(series, dtype)
        if series.packed:
            result = unpack(result, mosaic.shape[-2:])
        if not isinstance(noisy, Tensor):
            return result
        keeps_dtype = noisy.is_floating_point() and options.dtype != "float32"
        return torch.from_numpy(result).to(noisy.device, noisy.dtype if keeps_dtype else None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as one safetensors file. A module of your own is left out of it."""
        ours = {kind: one for kind, one in self.networks.items() if not isinstance(one, Foreign)}
        if not ours | self.fusions:
            raise ValueError(
                "this model is only a module of your own, which csu_fast does not save"
            )
        record = {"config": self.config, "noise": self.noise, "curve": self.curve}
        Archive("model", ours | self.fusions, record).save(Path(path))


def check_options(options: PredictionOptions, config: dict[str, Any]) -> None:
    """Whether a model that is trained by `config` can give what `options` ask for."""
    if options.output == "uncertainty" and not config.get("error_bars"):
        raise ValueError("uncertainty needs a model from the default method, csu")
    if options.ensemble == "fusion" and not config.get("fusion"):
        raise ValueError("this model has no fusion: train it with one, or load one beside it")
