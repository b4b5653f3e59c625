"""What a CUDA graph cannot capture, looked for on the CPU. A GPU with no kernels runs the
references inside the training step's graph.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from csu_fast import ops
from csu_fast.ops import registry
from csu_fast.ops.examples import EXAMPLES

aten = torch.ops.aten


class NoHostTraffic(TorchDispatchMode):
    """Refuses to make a tensor of Python values, and to read values back."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kind = op.overloadpacket
        assert kind not in (aten.lift_fresh, aten._local_scalar_dense, aten.nonzero), op
        if kind in (aten.index, aten.index_put_):
            assert all(one is None or one.dtype != torch.bool for one in args[1]), op
        return op(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def _references_in_sight(monkeypatch):
    monkeypatch.setattr(registry, "_is_plain_call", lambda _: True)
    with ops.use_backend("reference"):
        yield


@pytest.mark.parametrize("case", EXAMPLES.values(), ids=EXAMPLES)
def test_a_reference_stays_on_its_device(case):
    call = case.call(lambda: torch.randn(3, 2, 6, 8))
    with NoHostTraffic():
        case.results(case.op, *call)


def test_an_integer_seed_stays_on_its_device():
    clean = torch.zeros(2, 1, 4, 4)
    with NoHostTraffic():
        noisy = ops.add_noise(clean, 7, 1.0)
    assert torch.equal(noisy, ops.add_noise(clean, torch.tensor([7, 0]), 1.0))
