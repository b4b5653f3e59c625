"""Self-supervised image denoising: noisy images in, clean images out."""

import importlib
from typing import TYPE_CHECKING, Any

from csu_fast.errors import InputError, TrainingError

if TYPE_CHECKING:
    from csu_fast.api import Model, denoise, load, train
    from csu_fast.engine import accelerate

__version__ = "0.1.0"
__all__ = ["InputError", "Model", "TrainingError", "accelerate", "denoise", "load", "train"]
_MODULES = "export", "metrics", "ops", "report"


def __getattr__(name: str) -> Any:
    # torch takes a second to import, which `csu-fast --help` should not wait for.
    if name in _MODULES:
        return importlib.import_module(f"csu_fast.{name}")
    if name == "accelerate":
        return importlib.import_module("csu_fast.engine").accelerate
    if name in __all__:
        return getattr(importlib.import_module("csu_fast.api"), name)
    raise AttributeError(f"module 'csu_fast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__", "ops"]
