"""The default recipe follows the noise that it finds, and does no harm."""

import numpy as np
import pytest
import scipy.ndimage

import csu_fast
from benchmarks import datasets, intervals
from csu_fast.noise.synthesis import generate_leaves, generate_scene, photograph
from csu_fast.training.findings import describe
from tests.helpers import gain_in_db, rms


@pytest.fixture(scope="module")
def picture():
    return (255 * generate_leaves(192, np.random.default_rng(2))).astype(np.float32)


def normal(shape, sigma=1.0, blur=0, seed=0):
    noise = scipy.ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), blur)
    return (noise * sigma / noise.std()).astype(np.float32)


def spots(side, places, width):
    y, x = np.indices((side, side))
    return sum(np.exp(-((y - a) ** 2 + (x - b) ** 2) / (2 * width**2)) for a, b in places)


def test_noise_that_neighbours_share_is_removed(scene, tmp_path):
    noisy = scene[1] + normal(scene[1].shape, 60, blur=0.8)
    csu_fast.train(noisy, steps=200).save(tmp_path / "model")
    model = csu_fast.load(tmp_path / "model")
    assert list(model.networks) == ["grey-correlated"]
    assert "correlated between neighbours" in describe(model.noise)[0]
    assert gain_in_db(noisy, model.predict(noisy), scene[1]) > 3


def test_stripes_are_removed_with_or_without_flips(scene):
    stripes = normal((192, 1), 35, seed=1)
    noisy = scene[1] + normal(scene[1].shape, 50) + stripes
    model = csu_fast.train(noisy, steps=250)
    assert "striped" in describe(model.noise)[0]
    for ensemble in "none", "flips":
        left = (model.predict(noisy, ensemble=ensemble) - scene[1]).mean(1)
        assert rms(np.diff(left)) < 0.3 * rms(np.diff(stripes[:, 0]))


def test_noise_that_colours_share_is_removed(picture):
    clean = np.stack([picture, 0.8 * picture, 255 - picture], axis=-1)
    noisy = clean + normal((192, 192, 1), 20, seed=1) + normal(clean.shape, 12)
    model = csu_fast.train(noisy, steps=300)
    assert model.noise[0]["colours"] == pytest.approx(400 / 544, abs=0.1)
    assert gain_in_db(noisy, model.predict(noisy), clean) > 6


def test_a_nearly_clean_image_comes_back_nearly_unchanged(picture, scene):
    for clean in picture, scene[1] * (255 / scene[1].max()):
        noisy = clean + normal(clean.shape, 0.5)
        assert datasets.psnr(csu_fast.denoise(noisy, steps=200), noisy.clip(0, 255)) > 45


def test_each_image_keeps_its_mean_and_spots_their_width():
    rng, places = np.random.default_rng(0), np.indices((6, 6)).reshape(2, -1).T * 30 + 20
    clean = 1 + 25 * spots(192, places, 1.5)
    noisy = [rng.poisson(clean * scale).astype(np.float32) for scale in (1, 0.2)]
    model = csu_fast.train(noisy, steps=300)
    results = [model.predict(one) for one in noisy]
    assert [r.mean() for r in results] == pytest.approx([n.mean() for n in noisy], rel=0.005)

    def width(image):
        spot = np.mean([image[y - 4 : y + 5, x - 4 : x + 5] for y, x in places], axis=0) - 1
        return np.sqrt(spot.sum(0) @ np.arange(-4, 5) ** 2 / spot.sum())

    assert width(results[0]) == pytest.approx(width(clean), rel=0.05)


def test_there_is_no_checkerboard(model):
    result = model.predict(np.random.default_rng(0).poisson(30, (256, 256)).astype(np.float32))
    phases = result.reshape(64, 4, 64, 4).mean((0, 2))
    assert np.ptp(phases) < 0.02 * np.sqrt(30)


@pytest.mark.parametrize(("gain", "offset"), [(0.25, 0), (16, 500)])
def test_training_does_not_mind_the_datas_scale(scene, gain, offset):
    noisy = scene[0][:96, :96].astype(np.float32)
    plain, scaled = (csu_fast.denoise(x, steps=40) for x in (noisy, noisy * gain + offset))
    assert abs(gain_in_db(plain, (scaled - offset) / gain, scene[1][:96, :96])) < 0.1


@pytest.mark.parametrize("axes", ["CYX", "SYX"])
def test_channels_do_not_bleed(axes):
    rng = np.random.default_rng(0)
    clean = np.stack([generate_scene(128, rng), np.full((128, 128), 10), generate_scene(128, rng)])
    result = csu_fast.denoise(rng.poisson(clean).astype(np.float32), axes=axes, steps=300)
    for source in clean[0], clean[2]:
        assert abs(np.polyfit(source.ravel(), result[1].ravel(), 1)[0]) < 0.02


def test_an_empty_colour_stays_empty_and_harms_no_other(scene):
    noisy, truth = (np.dstack([x, np.zeros_like(x), x.T]).astype(np.float32) for x in scene)
    result = csu_fast.denoise(noisy, steps=200)
    assert not result[..., 1].any()
    assert gain_in_db(noisy, result, truth) > 7


def test_hot_pixels_go_and_disturb_nothing(model, scene):
    noisy, hot = scene[0].copy(), np.random.default_rng(0).random(scene[0].shape) < 0.001
    noisy[hot] = 65535
    assert abs(gain_in_db(model.predict(scene[0]), model.predict(noisy), scene[1])) < 0.1
    assert gain_in_db(scene[0], csu_fast.denoise(noisy, steps=100), scene[1]) > 6


def test_a_mostly_empty_field_keeps_its_few_photons():
    clean = 8 * spots(192, [(40, 50), (150, 120)], 4)
    noisy = np.random.default_rng(0).poisson(clean).astype(np.float32)
    result = csu_fast.denoise(noisy, steps=200)
    assert result.mean() == pytest.approx(noisy.mean(), rel=0.005)
    assert gain_in_db(noisy, result, clean) > 5


def test_a_larger_budget_does_not_overfit_one_small_image(picture):
    clean = picture[:64, :64]
    noisy = clean + normal(clean.shape, 25)
    usual, tenfold = (csu_fast.denoise(noisy, steps=steps) for steps in (None, 5000))
    assert gain_in_db(noisy, usual, clean) > 5
    assert gain_in_db(usual, tenfold, clean) > -0.05


@pytest.fixture(scope="module")
def stack():
    noisy, truth = datasets.moving_stack(12, 128)
    return noisy, truth, csu_fast.train(noisy, axes="TYX", steps=600)


def test_a_moving_stack_draws_on_its_neighbours(stack):
    noisy, truth, model = stack
    alone = csu_fast.train(list(noisy), steps=300)
    apart = np.stack([alone.predict(frame) for frame in noisy])
    assert list(model.networks) == ["grey-stack"]
    assert gain_in_db(apart, model.predict(noisy), truth) > 0.5
    assert gain_in_db(noisy[3], model.predict(noisy[3]), truth[3]) > 6


def test_a_flash_stays_in_its_frame_and_nothing_flickers(stack):
    noisy, truth, model = stack
    flash, lit = 80 * spots(128, [(30, 40), (90, 70), (60, 100)], 2), noisy.copy()
    lit[5] += flash
    steady = model.predict(noisy)
    heights = (model.predict(lit) - steady)[:, flash == flash.max()].mean(1) / flash.max()
    assert heights[5] > 0.8
    assert np.abs(np.delete(heights, 5)).max() < 0.15
    assert np.ptp((steady - truth).mean((1, 2))) < 0.015 * truth.mean()


def test_unrelated_or_repeated_planes_are_taken_one_by_one():
    rng = np.random.default_rng(0)
    unrelated = np.stack([photograph(generate_scene(96, rng), rng)[0] for _ in range(6)])
    for planes in unrelated, unrelated[[0, 0, 0, 0]]:
        assert list(csu_fast.train(planes, axes="TYX", steps=2).networks) == ["grey"]


def test_the_intervals_hold_the_truth(model, scene, picture):
    noisy = picture + normal(picture.shape, 20)
    assert 0.85 < intervals.score(csu_fast.train(noisy), [(noisy, picture)])["covered"] < 0.95
    # From one small image, the bars of an empty background come out too wide.
    assert 0.85 < intervals.score(model, [scene])["covered"] < 0.98


def test_uncertainty_is_in_the_inputs_units_and_needs_the_default_method(model, scene):
    noisy = scene[0].astype(np.float32)
    noisy[5, 5] = np.nan
    spread = model.uncertainty(noisy)
    assert np.isnan(spread).sum() == np.isnan(spread[5, 5]) == 1
    np.testing.assert_allclose(model.uncertainty(16 * noisy + 500, tile=70), 16 * spread, rtol=1e-3)
    with pytest.raises(ValueError, match="default method"):
        csu_fast.train(noisy, method="nbr", steps=1).uncertainty(noisy)
