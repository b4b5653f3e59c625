"""The ensemble-fusion report's parts, and the fusion that needs no clean images."""

import numpy as np
import pytest
import scipy.fft
import tifffile
import torch
from torch import nn

import csu_fast
from benchmarks import datasets
from csu_fast import metrics
from csu_fast.inference.branches import by_mode
from csu_fast.methods.paired import masked_frequencies
from csu_fast.networks import NETWORKS
from csu_fast.networks.fusion import ATTENTIONS, BRANCHES, MASKS
from csu_fast.noise.synthesis import generate_leaves
from tests.helpers import gain_in_db, rms


@pytest.fixture(scope="module")
def clean():
    leaves = generate_leaves(96, np.random.default_rng(2))
    return (255 * leaves).clip(0, 255).astype(np.uint8)


def with_noise(clean, sigma=25):
    return (clean + np.random.default_rng(1).normal(0, sigma, clean.shape)).astype(np.float32)


def lopsided_blur():
    module = nn.Conv2d(1, 1, 3, padding=1, bias=False, padding_mode="replicate")
    module.weight.data[0, 0] = torch.tensor([[1, 3, 0], [2, 4, 1], [0, 1, 0]]) / 12
    return module


@pytest.mark.parametrize("masks", MASKS)
def test_the_thirteen_modes_are_the_reports(masks):
    denoise, image = lopsided_blur().requires_grad_(False), torch.rand(2, 1, 13, 20)
    found = by_mode(denoise, image, range(13), masks, clips=True)
    for mode, (turns, flips) in enumerate(
        [(0, 0), (1, 1), (0, 1), (3, 0), (2, 1), (1, 0), (2, 0), (3, 1)]
    ):
        result = denoise(image.rot90(turns, (2, 3)).flip([2] * flips))
        torch.testing.assert_close(found[mode], result.flip([2] * flips).rot90(-turns, (2, 3)))
    radius = np.hypot(*np.indices((13, 20))) / np.hypot(13, 20)
    for result, (low, high) in zip(found[8:], MASKS[masks], strict=True):
        kept = scipy.fft.dctn(image.numpy(), axes=(2, 3)) * (
            (radius < low) | (radius > (high or 1))
        )
        masked = torch.from_numpy(scipy.fft.idctn(kept, axes=(2, 3))).clamp(0, 1)
        torch.testing.assert_close(result, denoise(masked))


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("memnet", {}, 194_922),
        ("ridnet", {}, 1_497_045),
        ("attention-fusion", {}, 126_847),
        ("attention-fusion", {"attention": "spatial", "branches": "fm"}, 118_028),
        ("attention-fusion", {"attention": "channel", "branches": "sm"}, 280),
    ],
)
def test_the_published_parameter_counts(name, options, count):
    assert sum(p.numel() for p in NETWORKS[name](1, **options).parameters()) == count


@pytest.mark.codecs
@pytest.mark.parametrize(
    ("ensemble", "expected"), [("none", 25.99), ("flips", 26.06), ("fusion", 26.68)]
)
def test_the_released_dncnn_and_its_fusion_score_as_in_plain_pytorch(shared, ensemble, expected):
    weights = shared / "weights"
    model = csu_fast.load(
        weights / "deu_dncnn.safetensors", fusion=weights / "deu_fusion/dncnn_joint_50.safetensors"
    )
    pairs = list(datasets.with_gaussian_noise(shared / "Set12", 50).values())[:7]
    scores = [datasets.psnr(model.predict(y.clip(0, 255), ensemble=ensemble), x) for y, x in pairs]
    print(f"{ensemble}: {np.mean(scores):.3f} dB")
    assert np.mean(scores) == pytest.approx(expected, abs=0.05)


@pytest.mark.codecs
def test_the_released_memnet_and_its_fusion_denoise(shared):
    weights, clean = shared / "weights", datasets.read(shared / "Set12/01.png")[:128, :128]
    model = csu_fast.load(
        weights / "deu_memnet.safetensors",
        fusion=weights / "deu_fusion/memnet_joint_50.safetensors",
    )
    noisy = with_noise(clean, 50).clip(0, 255)
    alone, fused = (
        metrics.psnr(model.predict(noisy, ensemble=e), clean) for e in ("none", "fusion")
    )
    assert 24 < alone < fused - 0.3


@pytest.mark.parametrize(("attention", "branches"), [*zip(ATTENTIONS, BRANCHES, strict=True)])
def test_a_fusion_trains_over_any_module_and_goes_back_on_it(attention, branches, clean, tmp_path):
    module, noisy = lopsided_blur(), with_noise(clean)
    options = {"fusion": attention, "fusion_options": {"branches": branches, "width": 16}}
    model = csu_fast.train(
        clean, method="supervised", add_noise="gaussian:25", backbone=module, steps=60, **options
    )
    fused = model.predict(noisy, ensemble="fusion")
    assert gain_in_db(model.predict(noisy), fused, clean) > 0.3
    np.testing.assert_allclose(model.predict(noisy, ensemble="fusion", tile=32), fused, atol=1e-3)
    model.save(tmp_path / "fusion")
    again = csu_fast.load(module, fusion=tmp_path / "fusion")
    np.testing.assert_allclose(again.predict(noisy, ensemble="fusion"), fused, atol=1e-3)
    with pytest.raises(csu_fast.InputError, match="fusion alone"):
        csu_fast.load(tmp_path / "fusion")


@pytest.mark.parametrize("shape", ["grey", "colour", "stack"])
def test_a_fusion_learns_from_noisy_images_alone(shape, clean, tmp_path):
    truth = {"grey": clean, "colour": np.dstack([clean] * 3), "stack": np.stack([clean] * 5)}[shape]
    noisy = with_noise(truth)
    csu_fast.train(noisy, fusion="blend", steps=100).save(tmp_path / "model")
    model = csu_fast.load(tmp_path / "model")
    fused = model.predict(noisy, ensemble="fusion")
    assert gain_in_db(model.predict(noisy, ensemble="flips"), fused, truth) > -0.02
    np.testing.assert_allclose(model.predict(noisy, ensemble="fusion", tile=40), fused, atol=0.01)
    assert 0 < rms(model.spread(noisy, ensemble="fusion")) < rms(model.uncertainty(noisy))


def test_a_saved_model_can_get_a_fusion_later(model, scene):
    with pytest.raises(ValueError, match="no fusion"):
        model.predict(scene[0], ensemble="fusion")
    fused = csu_fast.train(scene[0], backbone=model, fusion="blend", steps=20)
    np.testing.assert_array_equal(fused.predict(scene[0]), model.predict(scene[0]))
    assert (
        gain_in_db(model.predict(scene[0]), fused.predict(scene[0], ensemble="fusion"), scene[1])
        > 0.05
    )


def test_the_command_fuses_a_bare_folder_and_maps_both_kinds_of_doubt(cli, scene, tmp_path):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/a.tif", scene[0][:96, :96])
    options = "--steps", 40, "--ensemble", "fusion", "--uncertainty", "--spread"
    command = "denoise", tmp_path / "in", "-o", tmp_path / "out", *options
    assert cli(*command).exit_code == 0
    model, noisy = csu_fast.load(tmp_path / "out/csu-fast/model.safetensors"), scene[0][:96, :96]
    for name, expected in {
        "a.tif": model.predict(noisy, ensemble="fusion"),
        "csu-fast/uncertainty/a.tif": model.uncertainty(noisy),
        "csu-fast/spread/a.tif": model.spread(noisy, ensemble="fusion"),
    }.items():
        np.testing.assert_array_equal(tifffile.imread(tmp_path / "out" / name), expected)
    assert "Kept 1 uncertainty maps" in cli(*command).output


def test_whole_image_parts_refuse_a_large_plane_quickly(model):
    with pytest.raises(csu_fast.InputError, match="2048×2048"):
        model.predict(np.random.default_rng(0).random((2100, 2100), np.float32), ensemble="joint")


@pytest.mark.parametrize(
    "settings",
    [
        {"network": "memnet", "network_options": {"blocks": 1, "width": 16}},
        {"network": "ridnet", "network_options": {"blocks": 1, "width": 16}},
        {"frequency_masking": True},
        *({"auxiliary_loss": name} for name in ("l1", "l2", "image")),
    ],
    ids=str,
)
def test_blind_backbones_train(settings, clean, tmp_path):
    small = {"network": "dncnn", "network_options": {"depth": 4, "width": 16}}
    recipe = {"method": "supervised", "add_noise": "gaussian:0-55", "patch": 32} | small | settings
    csu_fast.train(clean, steps=150, **recipe).save(tmp_path / "model")
    model, noisy = csu_fast.load(tmp_path / "model"), with_noise(clean, 40)
    assert gain_in_db(noisy, model.predict(noisy), clean) > 4
    np.testing.assert_allclose(model.predict(noisy, tile=40), model.predict(noisy), atol=0.01)
    if settings.get("auxiliary_loss") == "l1":
        weak, strong = (torch.from_numpy(with_noise(clean, s) / 255)[None, None] for s in (5, 50))
        estimate = model.networks["grey"].estimator
        assert estimate(strong).mean() > 1.3 * estimate(weak).mean()


def test_frequency_masking_takes_a_high_band_from_half_the_images():
    images = torch.randn(400, 1, 32, 32)
    lost = masked_frequencies(images, torch.tensor([0, 0])).numpy()
    taken = abs(scipy.fft.dctn(lost, axes=(2, 3), norm="ortho"))[:, 0] > 1e-4
    assert 0.4 < taken.any((1, 2)).mean() < 0.6
    radius = np.hypot(*np.indices((32, 32))) / np.hypot(32, 32)
    assert taken[:, abs(radius - 0.85) < 0.01].mean() > 0.4 > 0.01 > taken[:, radius < 0.4].mean()


def test_the_reports_presets_scale_down(clean):
    small = {"steps": 3, "batch": 2, "patch": 16}
    backbone = csu_fast.train(
        clean, preset="report-backbone", network_options={"depth": 3}, **small
    )
    model = csu_fast.train(clean, preset="report-fusion", backbone=backbone, **small)
    assert np.isfinite(model.predict(with_noise(clean), ensemble="fusion")).all()
