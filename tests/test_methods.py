"""Each method denoises, and Cyclic Shift goes on top of any of them."""

import copy

import numpy as np
import pytest
import scipy.ndimage
import torch
from torch import nn

import csu_fast
from csu_fast.methods import METHODS
from csu_fast.methods.base import Batch
from csu_fast.methods.blind2unblind import blind_prediction
from csu_fast.networks import NETWORKS
from tests.helpers import gain_in_db, same_weights

SIGMA = 25
SELF_SUPERVISED = [name for name, method in METHODS.items() if method.needs != "target"]


@pytest.fixture(scope="module")
def clean():
    smooth = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(128, 128)), 4)
    return (128 + 50 * smooth / smooth.std()).astype(np.float32)


def with_noise(clean, seed=1):
    return (clean + np.random.default_rng(seed).normal(0, SIGMA, clean.shape)).astype(np.float32)


def gain(model, clean):
    noisy = with_noise(clean)
    return gain_in_db(noisy, model.predict(noisy), clean)


@pytest.mark.parametrize("method", SELF_SUPERVISED)
def test_it_denoises_without_clean_images(method, clean, device, tmp_path):
    model = csu_fast.train(with_noise(clean), method=method, steps=150, device=device)
    assert gain(model, clean) > 6
    model.save(tmp_path / "model")
    noisy, loaded = with_noise(clean)[:70, :90], csu_fast.load(tmp_path / "model", device)
    np.testing.assert_allclose(loaded.predict(noisy, tile=30), model.predict(noisy), atol=0.05)


@pytest.mark.parametrize("method", ["n2n", "supervised"])
def test_paired_methods_learn_from_targets_or_from_added_noise(method, clean):
    target = with_noise(clean, 2) if method == "n2n" else clean
    assert (
        gain(csu_fast.train(with_noise(clean), targets=target, method=method, steps=100), clean) > 8
    )
    assert gain(csu_fast.train(clean, add_noise="gaussian:25", method=method, steps=100), clean) > 8


@pytest.mark.parametrize("uncertainty_loss", ["none", "squared", "absolute"])
@pytest.mark.parametrize("form", ["paper", "corrected"])
def test_cyclic_shift_in_each_form(form, uncertainty_loss, clean):
    settings = {"cyclic_shift": form, "uncertainty_loss": uncertainty_loss}
    model = csu_fast.train(with_noise(clean), method="nbr", steps=160, **settings)
    assert gain(model, clean) > 8
    assert model.networks["grey"].uncertainty == (uncertainty_loss != "none")


@pytest.mark.parametrize("method", METHODS)
def test_cyclic_shift_goes_on_top_of_each_method(method, clean):
    stages = []
    settings = {"method": method, "cyclic_shift": "paper", "add_noise": "poisson:30"}
    model = csu_fast.train(
        clean[:64, :64], steps=6, progress=lambda name, _: stages.append(name), **settings
    )
    assert (stages[0], stages[-1]) == ("teacher", "student")
    assert model.predict(with_noise(clean)).shape == clean.shape


def test_the_teacher_may_be_any_module_or_model(clean):
    module = nn.Sequential(nn.ReplicationPad2d(2), nn.Conv2d(1, 1, 5, bias=False), nn.Dropout())
    nn.init.constant_(module[1].weight, 1 / 25)
    before = copy.deepcopy(module.state_dict())
    first = csu_fast.train(with_noise(clean), teacher=module, steps=100)
    assert gain(first, clean) > 8
    assert module.training
    torch.testing.assert_close(module.state_dict(), before)
    assert gain(csu_fast.train(with_noise(clean), teacher=first, steps=100), clean) > 7


@pytest.mark.parametrize("method", ["n2v", "n2v2", "struct-n2v", "laine"])
def test_a_blind_method_cannot_see_the_pixels_that_it_is_scored_on(method, monkeypatch):
    """The loss is swapped for one that keeps its operands. No one of them may move its own."""
    kept = []
    for loss in "masked_mse", "niau_loss":
        monkeypatch.setattr(
            csu_fast.ops,
            loss,
            lambda p, _, *rest, mask=None, **__: kept.append(
                (p, rest[0] if mask is None else mask)
            ),
        )
    chosen = METHODS[method]
    network = NETWORKS[chosen.network or "unet"](1, **chosen.network_options).double()
    nn.init.normal_(list(network.modules())[-1].weight)
    options = {key: {"mask_share": 0.05, "footprint": "cross"}[key] for key in chosen.settings}

    def predict(noisy):
        chosen.loss(
            network, Batch(noisy, torch.ones_like(noisy), torch.tensor([4, 0]), None), **options
        )
        return kept[-1]

    noisy = torch.randn(1, 1, 24, 24).double()
    before, scored = predict(noisy)
    assert not torch.equal(predict(noisy + 1)[0], before)
    for at in map(tuple, scored.nonzero().tolist()[:: 29 if method == "laine" else 1]):
        changed = noisy.clone()
        changed[at] += 100
        assert predict(changed)[0][at].item() == pytest.approx(before[at].item(), abs=1e-9)


def test_blind2unblinds_blind_half_cannot_see_its_own_pixel():
    network, noisy = NETWORKS["unet"](1).double(), torch.randn(1, 1, 12, 12).double()
    nn.init.normal_(network.output.weight)
    with torch.no_grad():
        before = blind_prediction(network, noisy)
        for at in (0, 0, 0, 0), (0, 0, 5, 6), (0, 0, 11, 3):
            changed = noisy.clone()
            changed[at] += 100
            change = blind_prediction(network, changed) - before
            assert change[at] == 0 != change.abs().max()


def test_the_uncertainty_map_rises_with_the_noise_level(clean):
    images = [clean + np.random.default_rng(n).normal(0, n, clean.shape) for n in (10, 40)]
    network = csu_fast.train(
        images, white=255, method="nbr", cyclic_shift="corrected", steps=300
    ).networks["grey"]
    with torch.no_grad():
        low, high = (network(torch.tensor(x / 255).float()[None, None])[1].mean() for x in images)
    assert high > low + 1


@pytest.mark.parametrize("preset", ["paper-srgb", "paper-grey", "paper-raw"])
def test_presets_scale_down_to_a_budget(preset, clean):
    settings = {"preset": preset, "steps": 4, "patch": 32, "network_options": {"width": 8}}
    first, again = (csu_fast.train(with_noise(clean), **settings) for _ in range(2))
    assert (first.config["optimiser"], first.config["steps"]) == ("adam", 4)
    assert same_weights(first, again)
    assert first.predict(with_noise(clean)).shape == clean.shape
