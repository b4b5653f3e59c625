"""Exports against `Model.predict`, in ONNX Runtime and in bioimageio.core."""

import json
import os
import sys
import zipfile

import numpy as np
import pytest
import tifffile
import torch

import csu_fast
from csu_fast.export import export, portable
from csu_fast.networks import DnCNN, UNet
from csu_fast.noise.stacks import CONTEXT
from csu_fast.noise.synthesis import generate_scene, photograph
from tests.helpers import ROOT, rms, run
from tests.random_models import random_model


def run_onnx(file, images):
    import onnxruntime  # after csu_fast.export, which turns its telemetry off

    return onnxruntime.InferenceSession(file).run(None, {"noisy": images.astype(np.float32)})[0]


def assert_alike(result, expected, noisy, share=1e-3):
    """To within a share of what was removed."""
    assert result.shape == expected.shape
    assert rms(result - expected) < share * rms(noisy - expected)


def test_onnx_takes_any_size_and_scale(cli, model, model_file, scene, tmp_path):
    file = tmp_path / "model.onnx"
    assert cli("export", model_file, "-o", file).exit_code == 0
    assert os.fsencode(ROOT) not in file.read_bytes()
    for height, width in (3, 3), (5, 64), (191, 77), (192, 192):
        crop = scene[0][:height, :width].astype(np.float32)
        batch = np.stack([crop, crop / 500 - 3, 40 * crop + 1000])
        for noisy, (result,) in zip(batch, run_onnx(file, batch[:, None]), strict=True):
            assert_alike(result, model.predict(noisy), noisy)
    blank = np.full((1, 1, 9, 9), 7)
    assert (run_onnx(file, blank) == blank).all()

    # Past one window, csu_fast measures a sample of the image and the export all of it.
    rng = np.random.default_rng(2)
    large = photograph(generate_scene(601, rng), rng)[0].astype(np.float32)
    assert_alike(run_onnx(file, large[None, None])[0, 0], model.predict(large), large, 0.02)


def passes_bioimageio_test(package):
    """In a process that cannot connect to anything."""
    script = """
import json, sys
def refuse(event, _):
    assert event not in ("socket.connect", "socket.getaddrinfo"), "it went online"
sys.addaudithook(refuse)
from bioimageio.core import test_model
summary = test_model(sys.argv[1], devices=["cpu"])
print(json.dumps([summary.status, {one.name: one.status for one in summary.details}]))
"""
    cache = str(package.parent / "cache")
    output = run(sys.executable, "-c", script, package, cwd=ROOT, BIOIMAGEIO_CACHE_PATH=cache)
    status, details = json.loads(output.splitlines()[-1])
    assert set(details.values()) == {"passed"}, details
    assert sum(name.startswith("Reproduce test outputs") for name in details) == 2
    return status == "passed"


def test_a_package_with_an_images_scale_has_no_seams(cli, model, model_file, scene, tmp_path):
    noisy, package = scene[0], tmp_path / "model.zip"
    tifffile.imwrite(tmp_path / "like.tif", np.stack([noisy // 9, noisy]), imagej=True)
    like = "--like", tmp_path / "like.tif", "--channel", 1
    assert cli("export", model_file, "-o", package, *like).exit_code == 0
    assert passes_bioimageio_test(package)
    weights = zipfile.ZipFile(package).read("weights.onnx")
    tile = run_onnx(weights, noisy[None, None, :128, :128])[0, 0, :64, :64]
    assert_alike(tile, model.predict(noisy, dtype="float32")[:64, :64], noisy[:64, :64], 0.01)


def test_a_package_of_the_colour_network(scene, tmp_path):
    model = random_model(grey=UNet(1), colour=UNet(3))
    with pytest.raises(ValueError, match="--kind must be grey or colour"):
        export(model, tmp_path / "model.zip")
    export(model, tmp_path / "model.zip", kind="colour")
    assert passes_bioimageio_test(tmp_path / "model.zip")
    noisy = np.stack([scene[0], scene[0].T / 3, scene[0][::-1]])[:, :51, :70].astype(np.float32)
    result = run_onnx(zipfile.ZipFile(tmp_path / "model.zip").read("weights.onnx"), noisy[None])
    assert_alike(result[0], model.predict(noisy, axes="SYX"), noisy)


def test_a_package_for_stacks(scene, tmp_path):
    network = UNet(1, context=len(CONTEXT))
    model = random_model({"keeps_mean": True}, **{"grey-stack": network})
    export(model, tmp_path / "model.zip")
    assert passes_bioimageio_test(tmp_path / "model.zip")
    weights = zipfile.ZipFile(tmp_path / "model.zip").read("weights.onnx")
    for planes in 1, 2, 7:
        noisy = np.random.default_rng(0).normal(scene[1][:75, :90], 20, (planes, 75, 90))
        assert_alike(run_onnx(weights, noisy[None, None])[0, 0], model.predict(noisy), noisy)


def test_published_weights(cli, scene, tmp_path):
    weights, file = tmp_path / "dncnn.pth", tmp_path / "dncnn.onnx"
    layers = random_model(grey=DnCNN(1, depth=3, width=8)).networks["grey"].layers
    torch.save({f"dncnn.{key}": value for key, value in layers.state_dict().items()}, weights)
    assert "give --white or --like" in cli("export", weights, "-o", file).stderr
    assert cli("export", weights, "-o", file, "--white", 4095).exit_code == 0
    noisy = scene[0][:33, :20]
    expected = csu_fast.load(weights).predict(noisy, white=4095, dtype="float32")
    assert_alike(run_onnx(file, noisy[None, None])[0, 0], expected, noisy)


def test_an_export_that_differs_from_its_model_is_not_written(monkeypatch, scene, tmp_path):
    monkeypatch.setattr(portable, "NOISE_AFTER_SCALING", 1)
    with pytest.raises(ValueError, match="differs from the model"):
        export(random_model(grey=DnCNN(1, depth=2, width=4, bias=True)), tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


def test_refusals_give_their_cause(cli, model, model_file, scene, tmp_path):
    file = tmp_path / "model.onnx"
    for cause, refused, options in (
        ("Bayer", random_model(raw=UNet(4)), {}),
        ("train a student", random_model({"readout": "b2ub"}, grey=UNet(1)), {}),
        ("correlated", random_model(**{"grey-correlated": UNet(1)}), {}),
        ("several channels", model, {"like": np.stack([scene[0]] * 2, axis=2)}),
        ("--like is colour", model, {"like": np.stack([scene[0]] * 3, axis=2)}),
        ("no channel 1", model, {"like": scene[0], "channel": 1}),
        ("goes with --like", model, {"channel": 0}),
        ("a.tif: cannot be read", model, {"like": str(tmp_path / "a.tif")}),
        ("no noise", model, {"like": np.ones((9, 9))}),
    ):
        with pytest.raises(ValueError, match=cause):
            export(refused, file, **options)
    file.write_text("kept")
    for cause, output in ("--overwrite", file), ("itself", model_file), (".zip", tmp_path / "a.pt"):
        result = cli("export", model_file, "-o", output)
        assert result.exit_code == 2
        assert cause in result.stderr
    assert file.read_text() == "kept"


def test_a_missing_library_names_the_extra(cli, model_file, monkeypatch, tmp_path):
    monkeypatch.delitem(sys.modules, "csu_fast.export")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    result = cli("export", model_file, "-o", tmp_path / "model.onnx")
    assert result.exit_code == 1
    assert "needs onnxscript" in result.stderr
    assert ".[export]" in result.stderr
