"""The Python interface."""

import os
from collections.abc import Iterable
from pathlib import Path

import torch
from numpy.typing import NDArray
from torch import Tensor

from csu_fast.errors import InputError
from csu_fast.inference.devices import resolve_device
from csu_fast.inference.model import Image, Model, as_numpy, load
from csu_fast.inference.predictor import PredictionOptions
from csu_fast.io.formats import Source, find_images
from csu_fast.training.loop import Progress, Training
from csu_fast.training.settings import Settings
from csu_fast.training.survey import survey

__all__ = ["Model", "denoise", "load", "train"]

Data = NDArray | Tensor | str | os.PathLike[str]


def train(
    data: Data | Iterable[Data],
    *,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    method: str = "csu",
    network: str = "unet",
    axes: str | None = None,
    device: str | torch.device = "auto",
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Model:
    """Learns a denoiser from noisy images alone.

    Args:
        data: an array, tensor, file or folder, or several of them.
        steps, seconds: the budget for all stages together. By default, a number of steps that
            suits the data and the device. The same seed and steps give the same model.
        network: "unet" or "dncnn".
        axes: as for `Model.predict`. Files state their own.
        checkpoint: Ctrl-C saves the run to this file, and the same call then continues from it.
        progress: called with the stage's name and the share of the budget spent.
    """
    settings = Settings(method, network, steps, seconds, seed)
    resolved = resolve_device(device)
    inputs = [survey(source, axes) for source in _sources(data)]
    if not inputs:
        raise ValueError("data holds no images")
    path = None if checkpoint is None else Path(checkpoint)
    training = Training(inputs, settings, resolved, path, progress)
    if path is not None and path.exists():
        training.resume()
    return training.run()


def denoise(
    noisy: Image,
    *,
    axes: str | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    method: str = "csu",
    network: str = "unet",
    device: str | torch.device = "auto",
    ensemble: str = "none",
    dtype: str = "auto",
    progress: Progress | None = None,
) -> Image:
    """Learns from `noisy`, then denoises it: `train` and `Model.predict` in one call."""
    PredictionOptions(ensemble, dtype=dtype)  # a slip should show before the training, not after
    model = train(
        as_numpy(noisy),
        steps=steps,
        seconds=seconds,
        seed=seed,
        method=method,
        network=network,
        axes=axes,
        device=device,
        progress=progress,
    )
    return model.predict(noisy, axes=axes, ensemble=ensemble, dtype=dtype)


def _sources(data: Data | Iterable[Data]) -> list[Source]:
    if isinstance(data, str | os.PathLike):
        if not (found := find_images([Path(data)])):
            raise InputError(data, "holds no images")
        return [image.path for image in found]
    if hasattr(data, "shape"):
        return [as_numpy(data)]  # type: ignore[arg-type]
    return [source for item in data for source in _sources(item)]
