"""Joins an op's checks, reference and kernels under ``torch.ops.csu_fast``."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from csu_fast.ops import backends

_LIBRARY = torch.library.Library("csu_fast", "DEF")

CHECKED_DEVICES = {"cuda"}  # whose kernels are held to their references at first use
_failures: dict[torch.device, dict[str, str]] = {}


@contextlib.contextmanager
def kernels_on_trust() -> Iterator[None]:
    """Lets a check reach the kernels themselves."""
    checked = set(CHECKED_DEVICES)
    CHECKED_DEVICES.clear()
    try:
        yield
    finally:
        CHECKED_DEVICES.update(checked)


def _has_failed(name: str, device: torch.device) -> bool:
    if device not in _failures:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return False  # the check reads results back, which a capture forbids
        from csu_fast.ops.self_check import failing_ops

        # On a thread of its own, since autograd is switched off within an op.
        with kernels_on_trust(), ThreadPoolExecutor(1) as pool:
            _failures[device] = pool.submit(failing_ops, device).result()
        for op, fault in _failures[device].items():
            warnings.warn(f"{op} uses its slower reference on {device}: {fault}", stacklevel=2)
    return _family(name) in map(_family, _failures[device])


def _family(op: str) -> str:
    """Ops that share their first word share kernels, as forward and backward or as adjoints."""
    return op.partition("_")[0]


def register(
    schema: str,
    *,
    allocate: Callable[..., tuple[Tensor, ...]],
    reference: Callable[..., Any],
    launch: Callable[..., None] | None = None,
    save: Callable[[Any, Any, Any], None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Any:
    """Defines an op and returns it.

    Args:
        allocate: checks the arguments and returns empty outputs. It is also the op's fake, so
            eager and compiled code agree on errors and strides, and no kernel runs unchecked.
        launch: takes the native module, its context, the arguments and the outputs. By default
            the kernel of the op's name takes all but the first.
        save, backward: an autograd function's `setup_context` and `backward`.
    """
    name = schema.partition("(")[0]

    def unwrap(outputs: tuple[Tensor, ...]) -> Any:
        return outputs if len(outputs) > 1 else outputs[0]

    def run(*arguments: Any) -> Any:
        outputs = allocate(*arguments)
        if not outputs[0].numel():
            return unwrap(outputs)
        device = arguments[0].device
        kernels = backends.kernels_for(device)
        in_doubt = device.type in CHECKED_DEVICES and kernels and _has_failed(name, device)
        if not kernels or in_doubt or torch.float64 in [getattr(a, "dtype", 0) for a in arguments]:
            with torch.no_grad(), torch.autocast(device.type, enabled=False):
                values = reference(*arguments)
                for output, value in zip(outputs, values if outputs[1:] else [values], strict=True):
                    output.copy_(value)
        elif launch is None:
            getattr(kernels, name)(backends.launch_context(device), *arguments, *outputs)
        else:
            launch(kernels, backends.launch_context(device), *arguments, *outputs)
        return unwrap(outputs)

    _LIBRARY.define(schema)
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(
        f"csu_fast::{name}", lambda *arguments: unwrap(allocate(*arguments)), lib=_LIBRARY
    )
    op = getattr(torch.ops.csu_fast, name).default
    if backward is None:
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
    else:
        torch.library.register_autograd(op, backward, setup_context=save, lib=_LIBRARY)

    def forward(ctx: Any, *arguments: Any) -> Any:
        outputs = run(*arguments)
        if save is not None:
            save(ctx, arguments, outputs)
        return outputs

    methods: dict[str, Any] = {
        "forward": staticmethod(forward),
        "backward": backward and staticmethod(backward),
    }
    differentiable: Any = type(name, (torch.autograd.Function,), methods)

    def call(*arguments: Any) -> Any:
        """On a small batch the dispatcher costs more than the kernel, so plain calls skip it."""
        if torch.compiler.is_compiling() or not _is_plain_call(arguments):
            return op(*arguments)
        if backward is not None and torch.is_grad_enabled():
            return differentiable.apply(*arguments)
        return run(*arguments)

    return call


def _is_plain_call(arguments: tuple[Any, ...]) -> bool:
    for one in arguments:
        if isinstance(one, Tensor) and (type(one) is not Tensor or one.is_meta or one.is_neg()):
            return False
    return not (
        torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


def refuse_second_derivative(name: str) -> None:
    """For the start of a backward that is not itself differentiable."""
    if torch.is_grad_enabled():
        raise RuntimeError(f"{name} has no second derivative; use {name}_reference")
