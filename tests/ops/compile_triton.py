"""Compiles the Triton kernels for sm_90 as their launchers call them, through Triton's own binding
of arguments. That needs no GPU, but a process with no interpreter.
"""

import functools
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from csu_fast.ops.triton.convolution import convolution_kernel, convolve
from csu_fast.ops.triton.dct import mask_kernel, mask_patches


def compile_only(run, *arguments, **options):
    kernel = run(*arguments, **options | {"warmup": True})
    print(kernel.name, arguments[0].dtype, "wgmma" in kernel.asm["ptx"])


triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
)
for kernel in mask_kernel, convolution_kernel:
    kernel.run = functools.partial(compile_only, kernel.run)

for dtype in torch.float32, torch.bfloat16, torch.float16:
    zeros = functools.partial(torch.zeros, dtype=dtype)
    # Triton makes a constant of every argument that is 1.
    mask_patches(zeros(2, 1, 64, 64), ((0, 1), (1, 82), (300, 8192)), zeros(3, 2, 1, 64, 64))
    convolve(zeros(1, 48, 9, 9), zeros(48, 48, 3, 3), zeros(48), (1, 1), 0.1)
