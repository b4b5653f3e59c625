import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

from csu_fast.io.series import array_series
from csu_fast.noise.calibration import calibrate
from csu_fast.noise.curve import curve_through, fit_noise_curve
from csu_fast.noise.filtering import correlate
from csu_fast.noise.models import NoiseModel
from csu_fast.noise.synthesis import generate_scene


def test_each_channel_gets_its_own_level_despite_a_ramp_and_hot_pixels():
    rng = np.random.default_rng(0)
    stack = np.linspace(0, 900, 300) + rng.normal(size=(5, 2, 200, 300)) * [[[2]], [[30]]]
    stack[:, :, 50, 60] = 65535
    levels = [group.noise.item() for group in calibrate(array_series(stack, "TCYX"))]
    assert levels == pytest.approx([2, 30], rel=0.03)


@pytest.mark.parametrize(
    ("photons", "gain", "offset", "survives"),
    [
        (0.3, 1, 0, False),
        (0.3, 1, 100, False),
        (0.3, 40, 0, True),
        (200, 1, 0, True),
        (0, 1, 7, True),
    ],
)
def test_rounding_is_judged_by_what_it_would_cost(photons, gain, offset, survives):
    image = np.random.default_rng(0).poisson(photons, (128, 128)) * gain + offset
    assert calibrate(array_series(image))[0].survives_rounding == survives


def test_the_curve_finds_the_noise_beneath_missed_structure():
    mean = torch.rand(200_000) * 10
    noise = 0.3 * mean + 0.5
    missed = (torch.rand_like(mean) < 0.4) * 5.0
    noisy = mean + torch.randn_like(mean) * (noise + missed).sqrt()
    curve = fit_noise_curve(noisy.numpy(), mean.numpy(), (noise + missed).numpy())
    assert curve.variance(torch.tensor([1, 5, 9])).tolist() == pytest.approx(
        [0.8, 2, 3.2], rel=0.05
    )


def test_the_curve_bends_where_gamma_or_clipping_bends_it():
    brightness = np.linspace(0, 100, 16)
    variance = np.minimum(5 + brightness, 130 - brightness)
    np.testing.assert_allclose(
        curve_through(brightness, variance).variance(brightness), variance, rtol=0.1
    )
    scaled = curve_through(brightness, variance).rescaled(3, 7).variance(3 * brightness + 7)
    np.testing.assert_allclose(scaled, 9 * variance, rtol=0.1)


@pytest.mark.parametrize("blur", [(0.7, 0.7), (0, 0.9), (1, 1)])
def test_correlated_noise_is_measured_and_can_be_drawn_again(blur):
    rng = np.random.default_rng(0)
    noise = scipy.ndimage.gaussian_filter(rng.normal(size=(384, 384)), blur)
    noise *= 20 / noise.std()
    (found,) = calibrate(array_series(generate_scene(384, rng) / 2 + noise))
    assert found.correlated
    assert found.noise.item() == pytest.approx(20, rel=0.1)
    power, basis = (
        torch.tensor(x).float() for x in (found.correlation.power, found.correlation.basis)
    )
    drawn = correlate(torch.randn(16, 1, 64, 64), power, basis, 0.5)[:, 0].numpy()
    assert drawn.var() == pytest.approx(1, rel=0.1)
    for axis in -1, -2:
        ours, theirs = ((x * np.roll(x, 1, axis)).mean() / x.var() for x in (drawn, noise))
        assert ours == pytest.approx(theirs, abs=0.08)


@given(seed=st.integers(0, 1000), sigma=st.sampled_from([0, 0.5, 5, 25]))
def test_a_pictures_own_texture_is_not_taken_for_correlated_noise(seed, sigma):
    rng = np.random.default_rng(seed)
    image = generate_scene(128, rng) + rng.normal(0, sigma, (128, 128))
    assert not calibrate(array_series(image))[0].correlated


def test_clipping_is_found():
    image = np.random.default_rng(0).normal(200, 40, (128, 128)).clip(0, 255)
    assert calibrate(array_series(image))[0].clipped[0] == pytest.approx([0, 0.085], abs=0.01)


def draw(text, level=0.5, shape=(8, 1, 200, 200)):
    clean = torch.full(shape, level)
    return (NoiseModel.parse(text, 255).add_to(clean, torch.tensor([3, 0])) - clean) * 255


@pytest.mark.parametrize(
    ("text", "variance", "correlation"),
    [
        ("gaussian:25", 625, 0),
        ("poisson:30", 255**2 * 0.5 / 30, 0),
        ("poisson-gaussian:30,20", 255**2 * 0.5 / 30 + 400, 0),
        ("correlated:15", 0.586 * 225, 0.18),
        ("correlated-unit:15", 225, 0.53),
    ],
)
def test_named_noise_has_its_variance_and_correlation(text, variance, correlation):
    noise = draw(text)
    assert noise.var().item() == pytest.approx(variance, rel=0.04)
    assert noise[:, :, [0, -1]].var().item() == pytest.approx(variance, rel=0.15)
    assert ((noise[..., 1:] * noise[..., :-1]).mean() / noise.var()).item() == pytest.approx(
        correlation, abs=0.02
    )


def test_each_image_draws_its_own_level_from_a_range():
    levels = draw("gaussian:5-50", shape=(500, 1, 40, 40)).std((1, 2, 3))
    assert scipy.stats.kstest(levels, "uniform", (5, 45)).pvalue > 1e-3
