import pytest
import torch

from csu_fast import ops
from csu_fast.ops.backends import CPU_BACKENDS, why_missing


@pytest.fixture(params=CPU_BACKENDS, scope="module")
def instruction_set(request):
    if reason := why_missing(request.param):
        pytest.skip(reason)
    with ops.use_backend(request.param):
        yield


@pytest.fixture(autouse=True)
def _threads_restored():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
