"""Holding a device's kernels to their references, where they run."""

import contextlib
import functools
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import torch

from csu_fast.ops import backends
from csu_fast.ops.examples import EXAMPLES
from csu_fast.ops.precision import exact_float32

_QUICK = [(torch.float32, (3, 2, 9, 70)), (torch.bfloat16, (3, 2, 12, 10))]
_THOROUGH = [
    (dtype, shape)
    for dtype in (torch.float32, torch.bfloat16, torch.float16)
    for shape in ((3, 1, 1, 1), (5, 3, 7, 13), (3, 3, 123, 129))
]


def check_kernels(device: torch.device, thorough: bool = True) -> Iterator[tuple[str, str | None]]:
    """The name of each example, with what is wrong or None."""
    for name in EXAMPLES:
        yield name, _fault(name, device, _THOROUGH if thorough else _QUICK)


def _fault(
    name: str, device: torch.device, inputs: Sequence[tuple[torch.dtype, tuple[int, ...]]]
) -> str | None:
    example, generator = EXAMPLES[name], torch.Generator().manual_seed(0)

    def images(dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.randn(shape, generator=generator).to(device, dtype)

    for dtype, shape in inputs:
        try:
            # The device's autograd thread may be the one that is waiting for this check.
            with (
                torch.inference_mode(False),
                torch.autograd.set_multithreading_enabled(False),
                exact_float32(device),
            ):
                call = example.call(functools.partial(images, dtype, shape))
                fault = example.disagreement(*call)
        except Exception as error:  # such as no code for this GPU, or no Triton
            fault = f"{type(error).__name__}: {error}"
        if fault:
            return f"{fault} ({dtype}, shape {shape})"
    return None


def failing_ops(device: torch.device) -> dict[str, str]:
    """The quick check's faults, by op. A pass is remembered for this build, device and PyTorch."""
    kernels = backends.kernels_for(device)
    assert kernels is not None
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    build = Path(str(kernels.__file__)).read_bytes() + f"{hardware} {torch.__version__}".encode()
    record = Path(click.get_app_dir("csu_fast"), f"passed-{hashlib.sha256(build).hexdigest()[:16]}")
    if record.exists():
        return {}
    faults = {
        EXAMPLES[name].op.__name__: fault for name, fault in check_kernels(device, False) if fault
    }
    if not faults:
        with contextlib.suppress(OSError):  # a read-only home only costs the check again
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()
    return faults
