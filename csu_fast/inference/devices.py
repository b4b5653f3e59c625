"""Choosing a device, and what differs between devices."""

import contextlib
import os
import re
from collections.abc import Iterator

import psutil
import torch

from csu_fast.ops import backends
from csu_fast.ops.precision import exact_float32, setting


def resolve_device(name: str | torch.device) -> torch.device:
    name = str(name)
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise ValueError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}")
    device = torch.device(name)
    if device.type == "cpu":
        return device
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (device.index or 0) >= count:
        raise ValueError(f"device {name} is not here: found {count} GPUs")
    if device.index is not None:
        return device
    # A scheduler may show each process only its own GPU.
    rank = os.environ.get("LOCAL_RANK")
    return torch.device(name, torch.cuda.current_device() if rank is None else int(rank) % count)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads()
    return f"cpu ({threads} thread{'s' * (threads > 1)}, {backends.backend_for(device)})"


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return psutil.virtual_memory().available


def training_dtype(device: torch.device, precision: str = "mixed") -> torch.dtype:
    """Decided from the hardware's features, never from a timing, so that seeded runs repeat."""
    if precision == "float32":
        return torch.float32
    if device.type == "cuda":
        return (
            torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
        )
    # The engine mixes precisions by itself, with no autocast.
    on_pytorch = device.type == "cpu" and backends.kernels_for(device) is None
    return torch.bfloat16 if on_pytorch and torch.cpu._is_avx512_bf16_supported() else torch.float32


@contextlib.contextmanager
def repeatable() -> Iterator[None]:
    """cuDNN takes only algorithms that repeat, and chooses among them without a timing."""
    cudnn = torch.backends.cudnn
    with setting(cudnn, "deterministic", True), setting(cudnn, "benchmark", False):
        yield


@contextlib.contextmanager
def predicting(device: torch.device, precision: str = "float32") -> Iterator[None]:
    """cuDNN's default, TF32, makes a result depend on its tiling, so it counts as mixed."""
    exact = exact_float32(device) if precision == "float32" else contextlib.nullcontext()
    with repeatable(), torch.autocast(device.type, enabled=False), exact:
        yield
