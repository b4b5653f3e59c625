"""Each op beside its PyTorch reference, forward and backward. `benchmarks.ops` adds the peers."""

import pytest

from benchmarks.ops import SHAPES, make_call, workload
from csu_fast.ops.examples import EXAMPLES


@pytest.mark.parametrize("implementation", ["op", "reference"])
@pytest.mark.parametrize("shape", SHAPES[:2], ids=lambda shape: "x".join(map(str, shape)))
@pytest.mark.parametrize("name", EXAMPLES)
def test_op(name, shape, implementation, device, benchmark, timed):
    example = EXAMPLES[name]
    benchmark.group = f"{name} {shape} {device}"
    timed(
        workload(example, getattr(example, implementation), make_call(example, shape, device)),
        device,
    )
