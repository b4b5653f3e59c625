"""Keeping float32 exact, whatever the caller has allowed PyTorch."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def setting(owner: Any, name: str, value: Any) -> Iterator[None]:
    """One of `torch.backends`' flags. `cudnn.flags` would raise for a caller who has set any
    `fp32_precision`, since it also reads the older `allow_tf32`.
    """
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)


@contextlib.contextmanager
def exact_float32(device: torch.device) -> Iterator[None]:
    """No autocast, and no TF32 or bfloat16 within convolutions and matrix products."""
    backends: Any = torch.backends
    on_gpu, cpu = device.type == "cuda", backends.mkldnn
    with torch.autocast(device.type, enabled=False), contextlib.ExitStack() as stack:
        for kind in (
            (backends.cudnn.conv, backends.cuda.matmul) if on_gpu else (cpu.conv, cpu.matmul)
        ):
            if kind.fp32_precision in ("tf32", "bf16"):
                stack.enter_context(setting(kind, "fp32_precision", "ieee"))
        yield
