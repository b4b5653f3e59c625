"""The Python interface."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from csu_fast.errors import InputError
from csu_fast.inference.devices import resolve_device
from csu_fast.inference.loading import load
from csu_fast.inference.model import Image, Model, as_array
from csu_fast.inference.predictor import PredictionOptions
from csu_fast.io.formats import Found, Source, find_images, pair_files
from csu_fast.lazy import axes_of
from csu_fast.training.config import configure
from csu_fast.training.job import TrainingJob
from csu_fast.training.logs import Logs
from csu_fast.training.loop import Progress, Training
from csu_fast.training.survey import survey

__all__ = ["Model", "denoise", "load", "train"]

Data = NDArray | Tensor | str | os.PathLike[str]


def train(
    data: Data | Iterable[Data],
    *,
    axes: str | None = None,
    device: str | torch.device = "auto",
    checkpoint: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
    log: str | os.PathLike[str] | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Model:
    """Learns a denoiser, by default from noisy images alone.

    Args:
        data: an array, tensor, file or folder, or several of them.
        axes: as for `Model.predict`. Files state their own.
        checkpoint: a file that the run is saved to as it goes. The same call continues from it.
        progress: called with the stage's name and the share of the budget spent.
        log, tensorboard: a CSV file and a TensorBoard folder for the training curve.
        settings: any in docs/training.md. The usual ones are `steps` or `seconds`, the budget for
            all stages together; `seed`, `method` and `network`; `config`, a TOML file of
            settings; `targets`, for paired methods; and `teacher`, a denoiser of your own. The
            same seed and steps give the same model.
    """
    chosen, targets, brought = configure(**settings)
    resolved = resolve_device(device)
    sources, partners = _paired_sources(data, targets, chosen.bayer)
    inputs = [survey(source, axes or axes_of(source), chosen.bayer) for source in sources]
    if partners is not None:
        inputs = [one.paired_with(partner) for one, partner in zip(inputs, partners, strict=True)]
    path = None if checkpoint is None else Path(checkpoint)
    training = Training(
        TrainingJob(inputs, chosen, resolved, **brought),
        path,
        progress,
        logs=Logs(log, tensorboard),
    )
    if path is not None and path.exists():
        training.resume()
    return training.run()


def denoise(
    noisy: Image,
    *,
    axes: str | None = None,
    ensemble: str = "none",
    dtype: str = "auto",
    **training: Any,
) -> Image:
    """Learns from `noisy`, then denoises it: `train` and `Model.predict` in one call.

    To keep the model, or to get error bars, make those two calls yourself.

    Args:
        noisy: an array or tensor. For files, use the command `csu-fast denoise`.
        axes: a letter for each axis, such as "TCYX". Name any C, so that each channel gets its
            own noise level.
        ensemble, dtype: as for `Model.predict`.
        training: as for `train`, such as `steps` or `seconds`, `seed` and `device`. A
            `precision` holds for the prediction too.
    """
    PredictionOptions(ensemble, dtype=dtype)  # a slip should show before the training, not after
    if ensemble == "fusion":
        training.setdefault("fusion", "blend")
    model = train(as_array(noisy), axes=axes, **training)
    precision = training.get("precision") or "float32"
    return model.predict(noisy, axes=axes, ensemble=ensemble, dtype=dtype, precision=precision)


def _files(given: str | os.PathLike[str], bayer: bool) -> list[Found]:
    if not Path(given).exists():
        raise InputError(given, "does not exist")
    if not (found := find_images([Path(given)], bayer=bayer)):
        raise InputError(given, "holds no images")
    return found


def _sources(data: Data | Iterable[Data], bayer: bool) -> list[Source]:
    if isinstance(data, str | os.PathLike):
        return [found.path for found in _files(data, bayer)]
    if hasattr(data, "shape"):
        return [as_array(data)]
    return [source for item in data for source in _sources(item, bayer)]


def _paired_sources(
    data: Any, targets: Any, bayer: bool
) -> tuple[list[Source], list[Source] | None]:
    """Two folders pair by name, and anything else by position."""
    if isinstance(data, str | os.PathLike) and isinstance(targets, str | os.PathLike):
        pairs = pair_files(_files(data, bayer), Path(targets), bayer)
        return [found.path for found in pairs], list(pairs.values())
    if not (sources := _sources(data, bayer)):
        raise ValueError("data holds no images")
    if targets is None:
        return sources, None
    if len(partners := _sources(targets, bayer)) != len(sources):
        raise ValueError(f"targets holds {len(partners)} images, but data holds {len(sources)}")
    return sources, partners
