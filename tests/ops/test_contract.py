"""Holds every op on every back end to its reference."""

import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.helpers import LAYOUTS, laid_out
from tests.ops.cases import CASES

# The last is large enough for threads, and for several runs a row.
SHAPES = [(3, 1, 1, 1), (4, 1, 16, 16), (5, 3, 7, 13), (3, 2, 1, 33), (3, 3, 123, 129)]
DTYPES = [torch.float32, torch.bfloat16, torch.float16]

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def make_call(case, shape, device, dtypes=(torch.float32,), layouts=("contiguous",)):
    """Successive images take successive dtypes and layouts."""
    kinds = zip(itertools.cycle(dtypes), itertools.cycle(layouts))

    def image():
        dtype, layout = next(kinds)
        return laid_out(torch.randn(shape).to(device, dtype), layout)

    arguments = list(case.arguments(image))
    for position in case.differentiable:
        arguments[position] = arguments[position].detach().requires_grad_()
    return arguments, case.options(image)


def values_and_gradients(function, case, arguments, options):
    outputs = function(*arguments, **options)
    outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
    if not case.differentiable:
        assert not any(output.requires_grad for output in outputs)
        return outputs
    generator = torch.Generator().manual_seed(1)
    # A loss is scaled up so that its gradients stay clear of the absolute tolerance.
    seeds = [
        torch.randn(o.shape, generator=generator).to(o)
        * (1 if o.ndim else arguments[0].numel() / 8)
        for o in outputs
    ]
    leaves = [arguments[position] for position in case.differentiable]
    return outputs + list(torch.autograd.grad(outputs, leaves, seeds))


def assert_matches_reference(case, arguments, options, function=None):
    actual = values_and_gradients(function or case.op, case, arguments, options)
    expected = values_and_gradients(case.reference, case, arguments, options)
    for got, wanted in zip(actual, expected, strict=True):
        # One unit in the last place for the 16-bit types.
        relative = max(torch.finfo(got.dtype).eps, 1e-5) if got.is_floating_point() else 0
        torch.testing.assert_close(got, wanted, rtol=relative, atol=1e-5)


@every_case
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_values_and_gradients_match_the_reference(case, dtype, backend):
    for shape, layout in itertools.product(SHAPES, LAYOUTS):
        assert_matches_reference(case, *make_call(case, shape, backend, [dtype], [layout]))


@every_case
def test_arguments_may_differ_in_dtype_and_layout(case, backend):
    for layouts in itertools.permutations(LAYOUTS, 2):
        assert_matches_reference(case, *make_call(case, (4, 3, 9, 20), backend, DTYPES, layouts))


@every_case
def test_repeated_calls_give_the_same_bits(case, backend):
    call = make_call(case, SHAPES[-1], backend)
    first = values_and_gradients(case.op, case, *call)
    for _ in range(20):
        assert all(map(torch.equal, first, values_and_gradients(case.op, case, *call)))


class CallRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "csu_fast":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


@every_case
def test_registration_passes_opcheck(case, device):
    arguments, options = make_call(case, (4, 3, 5, 6), device, layouts=["channels_last"])
    with CallRecorder() as recorder:
        case.op(*arguments, **options)
    assert recorder.calls
    for op, op_arguments in recorder.calls:
        torch.library.opcheck(op, op_arguments)


@every_case
def test_compiles_as_one_graph(case, device):
    torch.compiler.reset()
    compiled = torch.compile(case.op, fullgraph=True, backend="aot_eager")
    assert_matches_reference(case, *make_call(case, (4, 3, 5, 6), device), compiled)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.differentiable])
def test_gradients_match_finite_differences(name):
    arguments, options = make_call(CASES[name], (3, 2, 4, 4), "cpu", [torch.float64])
    assert torch.autograd.gradcheck(lambda *a: CASES[name].op(*a, **options), arguments)


@pytest.mark.gpu
@every_case
def test_replays_in_a_cuda_graph(case):
    arguments, options = make_call(case, SHAPES[-1], "cuda")
    with torch.no_grad():
        case.op(*arguments, **options)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = case.op(*arguments, **options)
        arguments[0].normal_()
        graph.replay()
        torch.testing.assert_close(captured, case.op(*arguments, **options), rtol=0, atol=0)
