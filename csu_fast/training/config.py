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
# The command line's options, which are easily taken for settings.
_INSTEAD = {
    "time": "give seconds",
    "model": "to reuse one, call csu_fast.load(FILE).predict",
    "uncertainty": "call Model.uncertainty, on what csu_fast.train returns",
}


def configure(
    config: str | os.PathLike[str] | None = None, **given: Any
) -> tuple[Settings, Any, dict[str, Any]]:
    """The settings, the targets, and the teacher and backbone by name. What is `given` overrides
    the file `config`, which overrides its `preset`. None counts as not given.
    """
    for name in given.keys() & _INSTEAD.keys():
        raise ValueError(f"{name} is no setting: {_INSTEAD[name]}")
    layers = [{} if config is None else _read(Path(config))]
    layers.append({name: value for name, value in given.items() if value is not None})
    if presets := [layer.pop("preset") for layer in layers if "preset" in layer]:
        preset = presets[-1]
        if not isinstance(preset, str) or preset not in PRESETS:
            raise ValueError(f"preset must be {' or '.join(PRESETS)}, not {preset!r}")
        layers.insert(0, _read(PRESETS[preset]))
    values: dict[str, Any] = {}
    for layer in layers:
        # A budget in either unit replaces an earlier one.
        if "steps" in layer or "seconds" in layer:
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
