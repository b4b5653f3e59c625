"""Each op beside its PyTorch reference, forward and backward."""

import pytest
import torch

from tests.ops.cases import CASES
from tests.ops.test_contract import make_call

SHAPES = [(4, 1, 64, 64), (8, 3, 128, 128), (32, 3, 512, 512)]


@pytest.mark.parametrize("implementation", ["op", "reference"])
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: "x".join(map(str, shape)))
@pytest.mark.parametrize("name", CASES)
def test_op(name, shape, implementation, device, benchmark, timed):
    case = CASES[name]
    arguments, options = make_call(case, shape, device)
    function = getattr(case, implementation)
    leaves = [arguments[position] for position in case.differentiable]

    def call():
        output = function(*arguments, **options)
        if leaves:
            torch.autograd.grad(output, leaves)

    benchmark.group = f"{name} {shape} {device}"
    timed(call, device)
