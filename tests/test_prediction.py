import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import csu_fast
from csu_fast.inference import tiling
from tests.helpers import gain_in_db, rms
from tests.test_networks import randomised


@pytest.mark.parametrize("name", ["unet", "dncnn"])
@pytest.mark.parametrize("tile", [20, 37])
def test_tiles_give_the_untiled_result(name, tile, device):
    network, device = randomised(name, 1).to(device), torch.device(device)
    image = torch.randn(1, 1, 85, 70).double()
    with torch.no_grad():
        tiled, whole = (
            tiling.run_tiled(lambda x: network(x)[0], image, network, device, side)
            for side in (tile, 1000)
        )
    torch.testing.assert_close(tiled, whole, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("ensemble", ["none", "flips"])
def test_a_models_result_does_not_depend_on_the_tile(model_file, scene, ensemble, device):
    model, noisy = csu_fast.load(model_file, device), scene[0][:150, :131].astype(np.float32)
    tiled, whole = (model.predict(noisy, ensemble=ensemble, tile=tile) for tile in (50, None))
    assert np.abs(tiled - whole).max() < 1e-5 * np.ptp(whole)


def test_tiles_shrink_to_the_free_memory(model, monkeypatch):
    network, areas = model.networks["grey"], []
    monkeypatch.setattr(tiling, "free_memory", lambda _: 2 * 100**2 * network.bytes_per_pixel)
    image = torch.randn(1, 1, 300, 500)
    result = tiling.run_tiled(lambda x: areas.append(x.numel()) or x, image, network, image.device)
    assert torch.equal(result, image)
    assert 80**2 < max(areas) <= 100**2
    assert len(set(areas)) == 1  # so one plan serves them all


def test_flips_improve_the_result(model, scene):
    noisy, truth = scene[0].astype(np.float32), scene[1]
    assert gain_in_db(model.predict(noisy), model.predict(noisy, ensemble="flips"), truth) > 0.05


@given(
    sizes=st.tuples(*[st.integers(1, 3)] * 3, *[st.integers(1, 19)] * 2),
    order=st.permutations("TZCYX"),
    dtype=st.sampled_from(["u1", "i1", ">u2", "i2", "i4", "u8", "f2", "f4", "f8"]),
)
def test_any_shape_dtype_and_axis_order_gives_the_same_planes(model, sizes, order, dtype):
    image = np.random.default_rng(0).integers(20, 100, sizes).astype(dtype)
    move = ["TZCYX".index(axis) for axis in order]
    expected = model.predict(image, axes="TZCYX", dtype="same").transpose(move)
    moved = model.predict(image.transpose(move), axes="".join(order), dtype="same")
    assert (moved.shape, moved.dtype) == (expected.shape, image.dtype)
    # Batching may change the last bit, and with it a rounding.
    assert np.abs(moved.astype(float) - expected).max() <= (0.1 if dtype[0] == "f" else 1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (3, 3), (5, 1, 1), (9, 70, 3)])
def test_it_learns_from_the_smallest_images(shape):
    noisy = np.random.default_rng(0).normal(50, 5, shape).astype(np.float32)
    result = csu_fast.denoise(noisy, steps=6)
    assert result.shape == shape
    assert np.abs(result - noisy).max() < 20


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32], ids=str)
def test_a_tensor_comes_back_as_a_tensor(model, scene, dtype, device):
    noisy = torch.from_numpy(scene[0].astype(np.float32)).to(device, dtype)
    result = model.predict(noisy)
    assert (result.dtype, result.shape, result.device) == (dtype, noisy.shape, noisy.device)
    assert gain_in_db(scene[0], result.float().cpu().numpy(), scene[1]) > 6


@pytest.mark.parametrize(("gain", "offset"), [(0.25, 0), (16, 500), (1e-12, 0), (1, 1e12)])
def test_scaling_the_input_scales_the_result(model, scene, gain, offset):
    noisy = scene[0].astype(np.float64)
    result = (model.predict(noisy * gain + offset) - offset) / gain
    np.testing.assert_allclose(result, model.predict(noisy), atol=0.01)


def test_a_given_calibration_treats_separate_frames_alike(model, scene):
    stack = np.stack([scene[0], scene[0].T * 2]).astype(np.float32)
    together = model.predict(stack, offset=200, noise=25)
    np.testing.assert_allclose(
        model.predict(stack[1], offset=200, noise=25), together[1], atol=0.01
    )
    assert rms(model.predict(stack[1]) - together[1]) > 1


def test_gaps_stay_put_and_spread_nowhere(scene):
    noisy = scene[0][:96, :96].astype(np.float32)
    holed = noisy.copy()
    holed[10, 20], holed[50, 60], holed[70:, :9] = np.nan, np.inf, np.nan
    model = csu_fast.train(holed, steps=100)
    result, known = model.predict(holed), np.isfinite(holed)
    np.testing.assert_array_equal(result[~known], holed[~known])
    assert rms((result - model.predict(noisy))[known]) < 0.1 * rms((result - noisy)[known])


def test_alpha_and_constant_channels_are_untouched(model, scene):
    noisy = scene[0][:40, :40]
    rgba = np.stack([noisy, np.full_like(noisy, 7), noisy.T, noisy[::-1]], axis=-1)
    result = model.predict(rgba)
    np.testing.assert_array_equal(result[..., [1, 3]], rgba[..., [1, 3]])
    assert np.abs(result[..., 0].astype(int) - model.predict(noisy)).max() <= 1


def test_integers_saturate_instead_of_wrapping(model):
    noisy = np.clip(
        np.random.default_rng(0).normal(0, 12, (64, 64)) + np.arange(64) * 9 - 150, 0, 255
    )
    exact = model.predict(noisy.astype(np.uint8), dtype="float32")
    assert exact.min() < -0.5 or exact.max() > 255.5
    np.testing.assert_array_equal(model.predict(noisy.astype(np.uint8)), exact.round().clip(0, 255))


def test_sparse_photons_come_back_as_floats_with_their_mean():
    noisy = np.random.default_rng(0).poisson(0.3, (128, 128)).astype(np.uint8)
    with pytest.warns(UserWarning, match="float32"):
        result = csu_fast.denoise(noisy, steps=200)
    assert result.dtype == np.float32
    assert result.mean() == pytest.approx(noisy.mean(), rel=0.03)
    assert gain_in_db(noisy, result, 0.3) > 10


def test_a_colour_model_refuses_grey_images(scene):
    model = csu_fast.train(np.stack([scene[0]] * 3, axis=-1), steps=2)
    with pytest.raises(csu_fast.InputError, match="trained on colour"):
        model.predict(scene[0])


def test_a_callers_autocast_does_not_reach_a_mixed_prediction(model, scene):
    noisy = scene[0][:48, :48].astype(np.float32)
    with csu_fast.ops.use_backend("reference"):
        expected = model.predict(noisy, precision="mixed")
        with torch.autocast("cpu"):
            np.testing.assert_array_equal(model.predict(noisy, precision="mixed"), expected)


def test_a_precision_of_none_counts_as_not_given(scene):
    noisy = scene[0][:48, :48]
    expected = csu_fast.denoise(noisy, steps=2)
    np.testing.assert_array_equal(csu_fast.denoise(noisy, steps=2, precision=None), expected)
