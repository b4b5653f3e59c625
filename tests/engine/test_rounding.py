"""Winograd's rounding mixes the pixels of a tile. docs/engine.md states these bounds."""

import numpy as np
import pytest
import torch

from benchmarks.designs import DESIGNS
from csu_fast import accelerate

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
