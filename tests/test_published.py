"""Other people's DnCNN weights."""

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import csu_fast
from benchmarks import datasets
from csu_fast import metrics


def their_dncnn(bias, epsilon):
    middle = [
        nn.Conv2d(8, 8, 3, padding=1, bias=bias),
        *[nn.BatchNorm2d(8, epsilon or 1)] * bool(epsilon),
    ]
    first, last = (nn.Conv2d(*sides, 3, padding=1, bias=bias) for sides in ((1, 8), (8, 1)))
    stack = nn.Sequential(first, nn.ReLU(), *middle, nn.ReLU(), last).eval()
    if epsilon:
        stack[3].running_var.fill_(1e-3)  # small enough for epsilon to show
    return stack


@pytest.mark.parametrize("save", [torch.save, safetensors.torch.save_file])
@pytest.mark.parametrize(
    ("prefix", "bias", "epsilon"),
    [
        ("model.", True, None),
        ("model.", True, 1e-4),
        ("module.dncnn.", False, 1e-5),
        ("module.dncnn.dncnn.", False, 1e-5),
    ],
)
def test_each_layout_gives_what_its_own_code_gives(prefix, bias, epsilon, save, tmp_path):
    stack, image = their_dncnn(bias, epsilon), torch.rand(1, 1, 20, 23)
    save({prefix + key: value for key, value in stack.state_dict().items()}, tmp_path / "weights")
    model, expected = csu_fast.load(tmp_path / "weights"), (image - stack(image)).detach()
    torch.testing.assert_close(model.predict(image), expected, rtol=0, atol=1e-4)
    torch.testing.assert_close(model.predict(image * 255) / 255, expected, rtol=0, atol=1e-4)
    with pytest.raises(csu_fast.InputError, match="unknown scale"):
        model.predict(image * 4095)
    model.save(tmp_path / "ours")
    again = csu_fast.load(tmp_path / "ours").predict(image * 4095, white=4095)
    torch.testing.assert_close(again / 4095, expected, rtol=0, atol=1e-4)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).touch, (self.path,)


def test_a_pickle_is_never_executed(tmp_path):
    torch.save({"model.0.weight": Trap(tmp_path / "sprung")}, tmp_path / "weights.pth")
    with pytest.raises(csu_fast.InputError, match=r"weights\.pth"):
        csu_fast.load(tmp_path / "weights.pth")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.codecs
@pytest.mark.parametrize(
    ("name", "precision", "expected"),
    [("Set12", "float32", 30.44), ("Set12", "mixed", 30.44), ("BSD68", "mixed", 29.23)],
)
def test_kairs_dncnn_scores_what_its_authors_report(shared, name, precision, expected):
    model = csu_fast.load(shared / "weights" / "kair_dncnn_25.safetensors")
    scores = [
        metrics.psnr(
            metrics.as_stored(model.predict(noisy, tile=256, precision=precision), 255, True), clean
        )
        for noisy, clean in datasets.with_gaussian_noise(shared / name, 25).values()
    ]
    print(f"{name}, {precision}: {np.mean(scores):.4f} dB")
    assert np.mean(scores) == pytest.approx(expected, abs=0.05)


@pytest.mark.codecs
@pytest.mark.parametrize("name", ["deu_dncnn", "saoyan_dncnn_b", "kair_dncnn_color_blind"])
def test_the_released_files_denoise(shared, name):
    clean = datasets.read(shared / ("Set14/lenna.png" if "color" in name else "Set12/02.png"))[
        :128, :128
    ]
    noisy = (clean + np.random.default_rng(0).normal(0, 25, clean.shape)).astype(np.float32)
    model = csu_fast.load(shared / "weights" / f"{name}.safetensors")
    assert metrics.psnr(model.predict(noisy), clean) > 30
