"""Holds every op on every back end to its reference."""

import inspect
import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from csu_fast.ops.examples import EXAMPLES
from tests.helpers import LAYOUTS, laid_out

# The last two have several runs a row, and are large enough for threads.
SHAPES = [
    (3, 1, 1, 1),
    (4, 1, 16, 16),
    (5, 3, 7, 13),
    (3, 2, 1, 33),
    (3, 1, 3, 1100),
    (3, 2, 131, 137),
]
DTYPES = [torch.float32, torch.bfloat16, torch.float16]

every_case = pytest.mark.parametrize("case", EXAMPLES.values(), ids=EXAMPLES)


def make_call(case, shape, device, dtypes=(torch.float32,), layouts=("contiguous",)):
    """Successive images take successive dtypes and layouts."""
    kinds = zip(itertools.cycle(dtypes), itertools.cycle(layouts))

    def image():
        dtype, layout = next(kinds)
        return laid_out(torch.randn(shape).to(device, dtype), layout)

    return case.call(image)


def assert_matches_reference(case, arguments, options, function=None):
    assert case.disagreement(arguments, options, function) is None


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
    first = case.results(case.op, *call)
    for _ in range(20):
        assert all(map(torch.equal, first, case.results(case.op, *call)))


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


@pytest.mark.parametrize("name", [name for name, case in EXAMPLES.items() if case.differentiable])
def test_gradients_match_finite_differences(name):
    arguments, options = make_call(EXAMPLES[name], (3, 2, 4, 5), "cpu", [torch.float64])
    assert torch.autograd.gradcheck(lambda *a: EXAMPLES[name].op(*a, **options), arguments)


@every_case
def test_autocast_changes_nothing(case, backend):
    call = make_call(case, (4, 3, 5, 6), backend)
    with torch.autocast(backend.type, torch.bfloat16):
        results = case.results(case.op, *call)
    assert all(map(torch.equal, results, case.results(case.op, *call)))


@every_case
def test_a_wrong_tensor_is_named_before_any_kernel_sees_it(case):
    arguments, options = make_call(case, (4, 3, 6, 8), "cpu")
    names = list(inspect.signature(case.op).parameters)
    given = dict(zip(names, arguments, strict=False)) | options
    tensors = {name: value.detach() for name, value in given.items() if torch.is_tensor(value)}
    for name, tensor in tensors.items():
        wrong = [tensor[None, None, None], tensor.to(torch.complex64)][: 1 if name == "mask" else 2]
        if name != names[0]:
            wrong.append(tensor.to("meta"))
            if tensor.ndim and name != "footprint":
                wrong.append(torch.cat([tensor, tensor[..., :1], tensor], -1))
        for value in wrong:
            with pytest.raises((ValueError, TypeError), match=f"{name}|{names[0]}"):
                case.op(**given | {name: value})


@pytest.mark.gpu
@every_case
def test_replays_in_a_cuda_graph(case):
    arguments, options = make_call(case, SHAPES[-1], "cuda")
    with torch.no_grad():
        case.op(*arguments, **options)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured = case.op(*arguments, **options)
        arguments[0].detach().normal_()
        graph.replay()
        torch.testing.assert_close(captured, case.op(*arguments, **options), rtol=0, atol=0)
