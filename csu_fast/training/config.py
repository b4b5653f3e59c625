"""Settings from presets and TOML files."""

import os
import tomllib
from pathlib import Path
from typing import Any

from csu_fast.errors import InputError
from csu_fast.io.image_file import reading
from csu_fast.training.settings import Settings

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.toml"))}
_PATHS = "targets", "teacher", "backbone"


def configure(
    config: str | os.PathLike[str] | None = None, **given: Any
) -> tuple[Settings, Any, dict[str, Any]]:
    """The settings, the targets, and the teacher and backbone by name. What is `given` overrides
    the file `config`, which overrides its `preset`. None counts as not given.
    """
    layers = [{} if config is None else _read(Path(config))]
    layers.append({name: value for name, value in given.items() if value is not None})
    if (
        preset := [None, *(one.pop("preset") for one in layers if "preset" in one)][-1]
    ) is not None:
        if not isinstance(preset, str) or preset not in PRESETS:
            raise ValueError(f"preset must be {' or '.join(PRESETS)}, not {preset!r}")
        layers.insert(0, _read(PRESETS[preset]))
    values: dict[str, Any] = {}
    for layer in layers:
        if (
            "steps" in layer or "seconds" in layer
        ):  # a budget in either unit replaces an earlier one
            values |= {"steps": None, "seconds": None}
        values |= layer
    brought = {name: values.pop(name, None) for name in _PATHS}
    return Settings(**Settings.checked(values)), brought.pop("targets"), brought


def _read(path: Path) -> dict[str, Any]:
    with reading(path):
        values = tomllib.loads(path.read_text("utf-8-sig"))
        try:
            Settings.checked({name: values[name] for name in values.keys() - {"preset", *_PATHS}})
        except ValueError as error:
            raise InputError(path, error) from None
        return values | {name: path.parent / values[name] for name in _PATHS if name in values}
