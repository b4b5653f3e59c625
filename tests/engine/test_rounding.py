"""Winograd's rounding mixes the pixels of a tile. docs/engine.md states these bounds."""

import numpy as np
import pytest
import torch

from benchmarks.designs import DESIGNS
from csu_fast import accelerate
from tests.helpers import gain_in_db

pytestmark = pytest.mark.usefixtures("instruction_set")


@torch.no_grad()
def test_a_pixel_moves_its_own_blind_prediction_by_under_a_ten_thousandth_of_its_neighbours():
    teacher = accelerate(DESIGNS["default_teacher"][0]())
    image = torch.randn(1, 1, 96, 96)
    before = teacher(image)
    for y in range(40, 46):
        for x in range(40, 46):
            changed = image.clone()
            changed[0, 0, y, x] += 10
            change = (teacher(changed) - before)[0, 0].abs()
            assert change[y, x] < 1e-4 * change.max()


def test_tiles_differ_from_the_whole_by_under_a_ten_thousandth_of_the_range(model, scene):
    noisy = scene[0].astype(np.float32)
    whole = model.predict(noisy)
    for tile in 20, 50, 101:
        assert np.abs(model.predict(noisy, tile=tile) - whole).max() < 1e-4 * np.ptp(noisy)


@pytest.mark.parametrize("picture", ["shallow ramp", "hot pixel"])
@torch.no_grad()
def test_rounding_stays_under_half_a_count_of_16_bits(picture):
    if picture == "shallow ramp":
        counts = torch.linspace(60_000, 60_020, 128).expand(1, 1, 128, 128)
    else:
        counts = torch.zeros(1, 1, 128, 128)
        counts[0, 0, 61, 70] = 65_535
    student = DESIGNS["default_student"][0]()
    result = accelerate(student)(counts / 65_535)
    exact = student.double()(counts.double() / 65_535)
    assert (result - exact).abs().max() * 65_535 < 0.5 * max(exact.abs().max(), 1)


def in_both_precisions(model, counts, **options):
    image = counts.astype(np.float32)
    return [model.predict(image, precision=one, **options) for one in ("float32", "mixed")]


def test_mixed_precision_leaves_no_bands_on_a_shallow_16_bit_ramp(model):
    noise = np.random.default_rng(0).normal(0, 3, (128, 128))
    exact, mixed = in_both_precisions(model, np.linspace(60_000, 60_020, 128) + noise)
    assert np.abs(mixed - exact).max() < 0.05


def test_mixed_precision_leaves_no_rings_round_a_hot_spot(model):
    """Two pixels, since a single one is mended before the network sees it."""
    counts = np.random.default_rng(0).normal(100, 3, (128, 128))
    counts[61, 70:72] = 65_535
    exact, mixed = in_both_precisions(model, counts)
    distance = np.maximum(abs(np.arange(128) - 61)[:, None], abs(np.arange(128) - 70))
    for ring in range(40):
        own = np.abs(exact - 100)[distance == ring].max()
        assert np.abs(mixed - exact)[distance == ring].max() < max(1.5, own / 20)


def test_mixed_precision_costs_under_a_thousandth_of_a_decibel(model, scene):
    exact, mixed = (
        gain_in_db(scene[0], one, scene[1]) for one in in_both_precisions(model, scene[0])
    )
    assert mixed == pytest.approx(exact, abs=1e-3)
