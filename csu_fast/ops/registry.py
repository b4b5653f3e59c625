"""Joins an op's checks, reference and kernels under ``torch.ops.csu_fast``."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from csu_fast.ops import backends

_LIBRARY = torch.library.Library("csu_fast", "DEF")


def register(
    schema: str,
    *,
    allocate: Callable[..., tuple[Tensor, ...]],
    reference: Callable[..., Any],
    scratch: Callable[[Tensor], Tensor] | None = None,
    differentiable: bool = False,
) -> Any:
    """Defines an op and returns it.

    `allocate` checks the arguments and returns empty outputs. It is also the op's fake, so eager
    and compiled code agree on errors and strides, and nothing reaches a kernel unchecked. The
    kernel of the same name takes the arguments, the outputs and then any `scratch`.
    """
    name = schema.partition("(")[0]

    def unwrap(outputs: tuple[Tensor, ...]) -> Any:
        return outputs if len(outputs) > 1 else outputs[0]

    def run(*arguments: Any) -> Any:
        outputs = allocate(*arguments)
        device = arguments[0].device
        kernels = backends.kernels_for(device)
        if kernels is None or any(getattr(a, "dtype", None) is torch.float64 for a in arguments):
            with torch.no_grad():
                values = reference(*arguments)
            for output, value in zip(outputs, values if outputs[1:] else [values], strict=True):
                output.copy_(value)
        else:
            extra = [scratch(arguments[0])] if scratch else []
            getattr(kernels, name)(backends.launch_context(device), *arguments, *outputs, *extra)
        return unwrap(outputs)

    _LIBRARY.define(schema)
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    if not differentiable:
        _LIBRARY.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(
        f"csu_fast::{name}", lambda *arguments: unwrap(allocate(*arguments)), lib=_LIBRARY
    )
    return getattr(torch.ops.csu_fast, name).default
