import json
import sys

import numpy as np
import pytest
import tifffile
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from csu_fast import metrics
from tests.helpers import ROOT, run

WANG = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}


@pytest.fixture
def pair():
    rng = np.random.default_rng(0)
    clean = rng.integers(256, size=(30, 41, 3), dtype=np.uint8)
    return (clean + rng.normal(0, 20, clean.shape)).astype(np.float32), clean


@pytest.mark.parametrize(("window", "options"), [("gaussian", WANG), ("box", {})])
def test_ssim_is_scikit_images(pair, window, options):
    image, clean = (x.astype(float) for x in pair)
    expected = structural_similarity(image, clean, data_range=255, channel_axis=2, **options)
    found = metrics.ssim(image.transpose(2, 0, 1), clean.transpose(2, 0, 1), window=window)
    assert found == pytest.approx(expected, abs=1e-9)


def test_a_folder_is_scored_as_8_bit_results_and_averaged_in_db(cli, pair, tmp_path):
    image, clean = pair
    results = {"a.png.tif": image, "b.tif": (image + clean) / 2}
    for folder in "result", "reference":
        (tmp_path / folder).mkdir()
    for name, result in results.items():
        tifffile.imwrite(tmp_path / "result" / name, result, photometric="rgb")
        tifffile.imwrite(tmp_path / "reference" / f"{name[0]}.tiff", clean)
    scores = json.loads(
        cli("evaluate", tmp_path / "result", tmp_path / "reference", "--json").stdout
    )
    stored = [np.floor(x.clip(0, 255) + 0.5).astype(np.uint8) for x in results.values()]
    assert scores["psnr"] == pytest.approx(
        np.mean([peak_signal_noise_ratio(clean, x) for x in stored])
    )
    expected = structural_similarity(stored[0], clean, channel_axis=2, **WANG)
    assert scores["files"]["a.png.tif"]["ssim"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reference", "status", "message"),
    [
        (np.ones((20, 20), np.uint8), 0, "inf dB, SSIM 1.0000"),
        (np.ones((20, 21), np.uint8), 1, "does not have the shape"),
        (np.full((20, 20), 7, np.float32), 1, "--peak"),
    ],
)
def test_edge_cases_are_said_plainly(cli, tmp_path, reference, status, message):
    tifffile.imwrite(tmp_path / "result.tif", np.ones((20, 20), np.uint8))
    tifffile.imwrite(tmp_path / "reference.tif", reference)
    result = cli("evaluate", tmp_path / "result.tif", tmp_path / "reference.tif")
    assert result.exit_code == status
    assert message in result.output


@pytest.mark.parametrize(
    ("dtype", "options", "warns"),
    [(np.uint16, [], True), (np.uint16, ["--peak", 4095], False), (np.uint8, [], False)],
)
def test_a_white_far_above_the_references_is_pointed_out(
    cli, pair, tmp_path, dtype, options, warns
):
    tifffile.imwrite(file := tmp_path / "a.tif", pair[1].astype(dtype))
    assert ("--peak" in cli("evaluate", file, file, *options).stderr) == warns


def test_a_command_freezes_its_imports_and_then_collects_garbage_again(pair, tmp_path):
    tifffile.imwrite(file := tmp_path / "a.tif", pair[1])
    code = """
import atexit, gc
atexit.register(lambda: print(gc.isenabled(), gc.get_freeze_count()))
import csu_fast.__main__
"""
    enabled, frozen = run(sys.executable, "-c", code, "evaluate", file, file, cwd=ROOT).split()[-2:]
    assert enabled == "True"
    assert int(frozen) > 10_000
