"""With no GPU the kernels run in Triton's interpreter, whose bfloat16 is not to be trusted."""

import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from csu_fast.engine import accelerated
from csu_fast.ops import dct
from tests.engine.oracle import assert_matches_float64, left_to_torch
from tests.helpers import LAYOUTS, ROOT, laid_out

pytest.importorskip("triton")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = [pytest.mark.gpu] * (DEVICE == "cuda")
dtypes = pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 1e-2)]
)


@dtypes
@pytest.mark.parametrize(
    ("sides", "layout"), list(zip([(1, 1), (17, 5), (32, 32), (50, 64)], LAYOUTS, strict=True))
)
def test_dct_masks(sides, layout, dtype, tolerance):
    from csu_fast.ops.triton.dct import mask_patches

    images, bands = (
        laid_out(torch.randn(2, 2, *sides).to(DEVICE, dtype), layout),
        [(0.1, 0.3), (0.5, 1.0)],
    )
    masked = images.new_empty(2, *images.shape)
    mask_patches(images, dct._limits(sum(bands, ()), *sides), masked)
    torch.testing.assert_close(
        masked, dct.dct_mask_reference(images, bands), rtol=0, atol=tolerance
    )


@dtypes
@pytest.mark.parametrize(("inputs", "outputs", "padding"), [(1, 16, (1, 1)), (35, 70, (2, 0))])
def test_convolution(inputs, outputs, padding, dtype, tolerance):
    from csu_fast.ops.triton.convolution import convolve

    layer = nn.Conv2d(inputs, outputs, 3, padding=padding).to(DEVICE, dtype).requires_grad_(False)
    images = torch.randn(2, inputs, 9, 11).to(DEVICE, dtype)
    result = convolve(images, layer.weight, layer.bias, padding, 0.1)
    expected = F.leaky_relu(layer.double()(images.double()), 0.1)
    torch.testing.assert_close(result.double(), expected, rtol=0, atol=tolerance)


def test_the_engine_uses_triton_only_for_shapes_measured_faster(monkeypatch):
    wins = {("torch.float32", 2, 16), ("torch.float32", 16, 16)}
    monkeypatch.setattr(accelerated, "measured_wins", lambda _: wins)
    layers = (
        nn.Conv2d(2, 16, 3),
        nn.ReLU(True),
        nn.Conv2d(16, 16, 3, bias=False),
        nn.Conv2d(16, 1, 3),
    )
    with torch.device(DEVICE), torch.backends.cudnn.flags(True, allow_tf32=False):
        fast = assert_matches_float64(nn.Sequential(*layers).to(DEVICE), (1, 2, 10, 10))
    assert fast.explain().splitlines()[:2] == [
        "engine: 3×3 convolution to 16, leaky relu, in Triton",
        "engine: 3×3 convolution to 16, in Triton",
    ]
    assert left_to_torch(fast) == ["conv2d"]


def test_every_kernel_compiles_to_hoppers_matrix_instructions(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.ops.compile_triton"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line.split()[-1] for line in done.stdout.splitlines()] == ["True"] * 6
