import importlib.util
import os

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings

import csu_fast
from csu_fast import ops
from csu_fast.cli import main
from csu_fast.noise.synthesis import generate_scene, photograph
from csu_fast.ops.backends import BACKENDS, why_missing
from tests.helpers import SHARED_DATA

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no GPU")
    if item.get_closest_marker("codecs") and not importlib.util.find_spec("imagecodecs"):
        pytest.skip("no imagecodecs")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(
    params=[pytest.param(b, marks=[pytest.mark.gpu] * (b == "cuda")) for b in BACKENDS],
)
def backend(request):
    """Runs the test on each back end in turn. Gives the device for its tensors."""
    if request.param != "cuda" and (reason := why_missing(request.param)):
        pytest.skip(reason)
    with ops.use_backend(request.param):
        yield torch.device("cuda" if request.param == "cuda" else "cpu")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def shared():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public test data is not beside the checkout")
    return SHARED_DATA


@pytest.fixture(scope="session")
def scene():
    """A noisy uint16 image and its truth."""
    rng = np.random.default_rng(1)
    return photograph(generate_scene(192, rng), rng)


@pytest.fixture(scope="session")
def model(scene):
    return csu_fast.train(scene[0], steps=300, device="cpu")


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    model.save(path)
    return path


@pytest.fixture
def cli():
    def run(*arguments):
        return CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)

    return run
