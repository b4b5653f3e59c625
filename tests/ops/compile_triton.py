"""Compiles every Triton kernel for sm_90, which needs no GPU but a process with no interpreter."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from csu_fast.ops.triton.convolution import blocks_for, convolution_kernel
from csu_fast.ops.triton.dct import mask_kernel


def ptx(kernel, types, constants, warps):
    signature = {
        name: "constexpr" if name in constants else types.get(name, "i32")
        for name in kernel.arg_names
    }
    aligned = {
        (kernel.arg_names.index(n),): [["tt.divisibility", 16]]
        for n, t in types.items()
        if "*" in t
    }
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": warps}).asm["ptx"]


for dtype in "*fp32", "*bf16", "*fp16":
    types = {"images": dtype, "limits": "*i32", "masked": dtype}
    code = ptx(mask_kernel, types, {"BANDS": 5, "ROWS": 64, "COLUMNS": 64}, 8)
    print("dct", dtype, "wgmma" in code)
    types = dict.fromkeys(("images", "weights", "biases", "results"), dtype) | {"slope": "fp32"}
    print("convolution", dtype, "wgmma" in ptx(convolution_kernel, types, blocks_for(48, 48), 4))
