"""Finds the native modules and chooses one for a device."""

import contextlib
import functools
import importlib
import importlib.util
import os
from collections.abc import Iterator
from types import ModuleType

import torch  # before any kernel module, so that they bind to torch's OpenMP runtime

CPU_BACKENDS = ("avx512", "avx2", "baseline")
BACKENDS = ("cuda", *CPU_BACKENDS, "reference")

_forced: str | None = os.environ.get("CSU_FAST_BACKEND") or None


@functools.cache
def _module(backend: str) -> ModuleType:
    return importlib.import_module(f"csu_fast._{backend}")


@functools.cache
def why_missing(backend: str) -> str | None:
    """Why `backend` cannot run here, or None if it can."""
    if backend not in BACKENDS:
        return f"the back ends are {', '.join(BACKENDS)}"
    if backend == "reference":
        return None
    if importlib.util.find_spec(f"csu_fast._{backend}") is None:
        hint = (
            " (install with nvcc on the PATH and CSU_FAST_CUDA=1)"
            if backend == "cuda"
            else " (needs Linux and a C++17 compiler)"
        )
        return f"not built{hint}"
    if backend != "cuda":
        runs = backend in _module("baseline").instruction_sets()
        return None if runs else "the processor lacks these instructions"
    if torch.version.cuda is None:
        return "built, but this PyTorch has no CUDA support"
    return None if torch.cuda.is_available() else "built, but no GPU was found"


def available_backends() -> list[str]:
    """The back ends that can run here, fastest first."""
    return [backend for backend in BACKENDS if why_missing(backend) is None]


@functools.cache
def _choose(device_type: str, forced: str | None) -> str:
    candidates = {"cpu": CPU_BACKENDS, "cuda": ("cuda",)}.get(device_type, ())
    if forced is not None:
        if reason := why_missing(forced):
            raise ValueError(f"back end {forced!r} is not available: {reason}")
        if forced == "reference" or forced in candidates:
            return forced
    return next((name for name in candidates if why_missing(name) is None), "reference")


def backend_for(device: torch.device) -> str:
    """The name of the back end that serves `device`."""
    return _choose(device.type, _forced)


def kernels_for(device: torch.device) -> ModuleType | None:
    """The native module that serves `device`, or None for the references."""
    backend = backend_for(device)
    return None if backend == "reference" else _module(backend)


def launch_context(device: torch.device) -> tuple[int, int, int]:
    """The threads, device index and stream that a kernel runs on."""
    if device.type == "cuda":
        return 1, device.index, torch.cuda.current_stream(device).cuda_stream
    return torch.get_num_threads(), 0, 0


@contextlib.contextmanager
def use_backend(backend: str) -> Iterator[None]:
    """Runs ops on `backend` inside the block, in every thread. See `available_backends`."""
    global _forced
    _choose("cpu", backend)
    previous, _forced = _forced, backend
    try:
        yield
    finally:
        _forced = previous
