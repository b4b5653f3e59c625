"""16-bit products, and the largest tiles. docs/engine.md states these bounds."""

import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from csu_fast import accelerate
from csu_fast.ops import backends
from tests.engine.oracle import Lambda, assert_matches_float64, relative_error

pytestmark = pytest.mark.usefixtures("instruction_set")

wide = st.sampled_from([32, 33, 47, 64, 81])
sides = st.sampled_from([1, 3, 8, 13, 37])


@pytest.fixture
def _differs_from_float32(instruction_set):
    backend = backends.backend_for(torch.device("cpu"))
    if backend == "baseline" or (backend == "avx512" and not torch.cpu._is_vnni_supported()):
        pytest.skip("mixed precision is float32 here")


@given(wide, wide, sides, sides, st.sampled_from([1, 3]), st.integers(1, 2), st.integers(1, 3))
def test_one_layer(inputs, outputs, height, width, kernel, dilation, threads):
    torch.set_num_threads(threads)
    layer = nn.Conv2d(inputs, outputs, kernel, padding="same", dilation=dilation)
    assert_matches_float64(layer, (2, inputs, height, width), "mixed")


@pytest.mark.parametrize("shape", [(1, 16, 32, 32), (3, 35, 61, 46)])
def test_float32_products_on_the_largest_tiles(shape):
    """Layers of 16 outputs never multiply in 16 bits."""
    layer, image = nn.Conv2d(shape[1], 16, 3, padding=1), torch.randn(shape)
    exact, seed = copy.deepcopy(layer).double(), torch.randn(shape[0], 16, *shape[2:])
    result, expected = accelerate(layer, precision="mixed")(image), exact(image.double())
    torch.autograd.backward([result, expected], [seed, seed.double()])
    assert relative_error(result, expected) < 1e-4
    assert relative_error(layer.weight.grad, exact.weight.grad) < 1e-4


@pytest.mark.parametrize("side", [12, 50])
@torch.no_grad()
def test_wide_frozen_layers(side):
    """These multiply in 16 bits even on a processor where that is no faster."""
    layer, image = nn.Conv2d(275, 250, 3, padding=1), torch.randn(1, 275, side, side)
    assert relative_error(accelerate(layer, precision="mixed")(image), layer(image)) < 5e-3


def test_joined_and_upsampled_sources():
    def network(x, low, join):
        return join(torch.cat([F.interpolate(low(F.avg_pool2d(x, 2)), scale_factor=2), x], 1))

    layers = nn.Conv2d(3, 49, 3, padding=1), nn.Conv2d(52, 20, 3, padding=1)
    assert_matches_float64(Lambda(network, *layers), (2, 3, 26, 38), "mixed")


@pytest.mark.parametrize("scale", [0, 1e-12, 1e12])
@pytest.mark.parametrize("channels", [1, 512])
@torch.no_grad()
def test_no_sum_overflows_when_all_its_terms_agree(scale, channels):
    layer, image = nn.Conv2d(512, 32, 1, bias=False), torch.zeros(1, 512, 2, 3)
    layer.weight.zero_()[:, :channels] = 1
    image[:, :channels] = scale
    result = accelerate(layer, precision="mixed")(image)
    torch.testing.assert_close(result, layer(image), rtol=1e-3, atol=0)


@pytest.mark.parametrize("channels", [1, 256])
@torch.no_grad()
def test_nor_where_the_weights_lengths_are_only_bounded(channels):
    """Each output's taps line up with one position's transform, where the bound is reached."""
    layer, image = nn.Conv2d(256, 144, 3, padding=1, bias=False), torch.zeros(1, 256, 12, 16)
    points = torch.tensor([[1, 0, 0], [1, 1, 1], [1, -1, 1], [1, 2, 4], [1, -2, 4], [0, 0, 1.0]])
    taps = torch.einsum("ay,bx->abyx", points, points).flatten(0, 1).repeat(4, 1, 1)
    layer.weight.zero_()[:, :channels] = taps[:, None]
    image[:, :channels] = torch.randn(12, 16)
    assert relative_error(accelerate(layer, precision="mixed")(image), layer(image)) < 5e-3


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@torch.no_grad()
def test_a_value_that_is_not_finite_is_not_rounded_into_one_that_is(value):
    image = torch.randn(1, 32, 40, 40)
    image[0, 5, 20, 20] = value
    result = accelerate(nn.Conv2d(32, 32, 3, padding=1), precision="mixed")(image)
    assert not result[..., 19:22, 19:22].isfinite().any()
    assert result[..., :12, :].isfinite().all()


@pytest.mark.usefixtures("_differs_from_float32")
@torch.no_grad()
def test_it_is_used_only_when_asked_for_and_survives_copying():
    layer, image = nn.Conv2d(32, 32, 3), torch.randn(1, 32, 66, 66)
    mixed = accelerate(layer, precision="mixed")
    expected = mixed(image)
    assert relative_error(expected, layer(image)) > 1e-5
    assert relative_error(accelerate(mixed)(image), layer(image)) < 1e-5
    for twin in copy.deepcopy(mixed), pickle.loads(pickle.dumps(mixed)):
        assert torch.equal(twin(image), expected)
    if not torch.cpu._is_amx_tile_supported():
        with torch.autocast("cpu"):
            assert torch.equal(accelerate(layer)(image), expected)
    with pytest.raises(ValueError, match="precision must be float32 or mixed"):
        accelerate(layer, precision="half")
