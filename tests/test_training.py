import collections

import numpy as np
import pytest
import torch

import csu_fast
from csu_fast.networks import DENOISERS
from csu_fast.noise.models import NoiseModel
from csu_fast.ops import backends
from csu_fast.training.drawing import draw_pool, noisy_groups
from csu_fast.training.job import TrainingJob
from csu_fast.training.settings import Settings
from csu_fast.training.survey import survey
from tests.helpers import gain_in_db, same_weights


def test_it_denoises_and_finds_the_cameras_gain(model, scene):
    noisy, truth = scene
    assert gain_in_db(noisy, model.predict(noisy), truth) > 6
    assert model.noise[0]["slope"] == pytest.approx(6, rel=0.25)
    assert model.config["steps"] <= 300


def test_a_smooth_image_keeps_its_mean():
    y, x = np.indices((96, 96))
    truth = 5 * np.sin(x / 4.5 + y / 6.5)
    noisy = truth + np.random.default_rng(0).normal(size=(2, 96, 96))
    result = csu_fast.denoise(noisy, steps=300)
    assert abs((result - noisy).mean()) < 0.05
    assert gain_in_db(noisy, result, truth) > 9


@pytest.mark.gpu
def test_it_denoises_on_a_gpu(scene):
    noisy, truth = scene
    assert gain_in_db(noisy, csu_fast.denoise(noisy, steps=300, device="cuda"), truth) > 6


@pytest.mark.parametrize("network", DENOISERS)
def test_csu_trains_through_the_native_kernels(network, scene, device, monkeypatch):
    kernels = backends.kernels_for(torch.device(device))
    assert kernels.__file__.endswith(".so")
    calls = collections.Counter()

    def count(name, kernel):
        monkeypatch.setattr(kernels, name, lambda *a: (calls.update([name]), kernel(*a)))

    for name in "cyclic_shift_pairs", "pixel_loss", "pixel_loss_backward", "sample_patches":
        count(name, getattr(kernels, name))
    noisy = scene[0][:32, :32]
    model = csu_fast.train(noisy, steps=10, batch=1, patch=32, network=network, device=device)

    student = calls["cyclic_shift_pairs"]
    assert 0 < student < 10
    assert calls["sample_patches"] == 10
    assert calls["pixel_loss"] == calls["pixel_loss_backward"] == 10 + student
    assert not np.array_equal(model.predict(noisy, dtype="float32"), noisy)


def test_seed_and_steps_decide_the_model(scene, device):
    first, again, other = (
        csu_fast.train(scene[0], steps=12, seed=seed, device=device) for seed in (3, 3, 4)
    )
    assert same_weights(first, again)
    assert not same_weights(first, other)


def test_the_callers_random_state_and_grad_mode_do_not_matter(scene):
    state = torch.get_rng_state()
    plain = csu_fast.train(scene[0], steps=4)
    assert torch.equal(torch.get_rng_state(), state)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert same_weights(plain, csu_fast.train(scene[0], steps=4))


def test_a_budget_in_seconds_records_its_steps(scene):
    reports = []
    model = csu_fast.train(scene[0], seconds=1, progress=lambda *report: reports.append(report))
    assert model.config["steps"] == len(reports) - 2  # each stage also reports its start
    assert reports[-1] == ("student", 1.0)


@pytest.mark.parametrize("reports_before", [1, 4, 9, 12, 17, 20])
def test_an_interrupted_run_resumes_to_the_same_model(scene, tmp_path, reports_before):
    grey = scene[0][:48, :48]
    data = [grey, np.stack([grey, grey.T, grey[::-1]], axis=-1)]
    checkpoint = tmp_path / "run.safetensors"
    reports = []

    def interrupt(*report):
        reports.append(report)
        if len(reports) == reports_before:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        csu_fast.train(data, steps=18, checkpoint=checkpoint, progress=interrupt)
    with pytest.raises(csu_fast.InputError, match="other data or settings"):
        csu_fast.train(data, steps=18, seed=1, checkpoint=checkpoint)
    resumed = csu_fast.train(data, steps=18, checkpoint=checkpoint, progress=interrupt)
    whole = csu_fast.train(data, steps=18)
    assert len(reports) <= 18 + 5  # no step was taken twice
    assert resumed.networks.keys() == {"grey", "colour"}
    assert same_weights(resumed, whole)
    assert resumed.noise == whole.noise


def test_a_diverged_run_gives_no_model(scene):
    with pytest.raises(csu_fast.TrainingError, match="diverged"):
        csu_fast.train(scene[0], steps=12, learning_rate=1e30)


def pool_of(arrays, pixels, **settings):
    inputs = [survey(array, None) for array in arrays]
    job = TrainingJob(inputs, Settings(patch=16, **settings), torch.device("cpu"))
    ((kind, groups),) = noisy_groups(job).items()
    return draw_pool(job, kind, groups, pixels)


def test_the_pool_favours_signal():
    stack = np.random.default_rng(0).normal(size=(600, 32, 32))
    stack[::10, 8:20, 8:20] += 10
    assert (pool_of([stack], 60 * 32**2).noisy.amax((1, 2, 3)) > 2).float().mean() > 0.2


def test_the_pool_is_bounded_and_drawn_from_all_the_data():
    rng = np.random.default_rng(0)
    stacks = [np.arange(200)[:, None, None] + rng.normal(size=(200, 32, 32)) for _ in range(3)]
    pool = pool_of(stacks, 90 * 32**2)
    assert pool.noisy.shape == (90, 1, 32, 32)
    assert len(pool.groups) == 3
    for _, tiles in pool.groups:
        frames = pool.noisy[tiles].mean((1, 2, 3)) * 4 + 100
        assert frames.min() < 40 < 160 < frames.max()


def test_all_tiles_of_an_image_get_one_level_of_added_noise():
    pool = pool_of([np.zeros((512, 512), np.uint8)] * 3, 2**20, add_noise="gaussian:5-50")
    levels = pool.with_noise(NoiseModel.parse("gaussian:5-50"), 0).noisy.std((1, 2, 3)).view(3, 4)
    assert levels.std(1).max() < 0.3 < 3 < levels.mean(1).std()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps"),
        ({"seconds": float("nan")}, "seconds"),
        ({"steps": 5, "seconds": 5}, "not both"),
        ({"network": "blind-spot"}, "network"),
        ({"method": "magic"}, "method"),
        ({"device": "cuda:99"}, "cuda:99"),
        ({"axes": "TYX"}, "do not fit"),
        ({"ensemble": "many"}, "ensemble"),
        ({"dtype": "int8"}, "dtype"),
    ],
)
def test_bad_options_are_named_before_training(scene, options, message):
    with pytest.raises(ValueError, match=message):
        csu_fast.denoise(scene[0], progress=lambda *_: pytest.fail("it trained"), **options)
