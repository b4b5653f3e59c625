"""The parts of the GPU path whose logic shows without a GPU."""

import copy
import weakref

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import csu_fast
from csu_fast import ops
from csu_fast.inference.denoiser import Denoiser
from csu_fast.inference.kinds import Kind
from csu_fast.inference.tiling import run_tiled
from csu_fast.methods import METHODS
from csu_fast.networks import NETWORKS
from csu_fast.noise.models import NoiseModel
from csu_fast.ops.precision import setting
from csu_fast.training import step as step_module
from csu_fast.training.feed import Feed, Layers
from csu_fast.training.optimiser import Optimiser
from csu_fast.training.recipes import plan_stages
from csu_fast.training.settings import Settings
from tests.helpers import same_weights

CPU = torch.device("cpu")
RECIPES = [{"method": name} for name in ("csu", *METHODS)] + [
    {"method": "nbr", "cyclic_shift": "paper", "optimiser": "adam"},
    {"method": "supervised", "frequency_masking": True},
]


def make_step(device, **recipe):
    torch.manual_seed(0)
    settings = Settings(patch=16, beta_rises_from=0.1, **recipe)
    stage = plan_stages(settings, CPU, has_teacher=False)[-1]
    tiles = {name: torch.rand(3, 1, 32, 32) for name in ("noisy", "target", "scale", "mask")}
    feed = Feed(Layers(tiles, torch.full((3, 2), 32)), device)
    noise = NoiseModel.parse("gaussian:0.1-0.2") if settings.method == "n2n" else None
    return step_module.Step(stage, settings, stage.build(1).to(device), feed, fresh_noise=noise)


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_a_step_reads_nothing_back_to_the_host(recipe):
    step = make_step(torch.device("meta"), **recipe)
    step.optimiser.scales_loss = True
    step(0.5, 1.0)
    with pytest.raises(RuntimeError, match="meta"):
        step.rate.item()


@pytest.mark.parametrize("recipe", RECIPES, ids=str)
def test_a_recorded_step_replays_with_new_draws_and_schedules(recipe):
    """A recording keeps only the tensor operations, as a CUDA graph does."""
    eager, recorded = make_step(CPU, **recipe), make_step(CPU, **recipe)
    eager(0.0, 0.0)
    replay = torch.no_grad()(make_fx(lambda: recorded.on_device())())
    recorded._run = lambda _: replay()
    for progress in 0.2, 0.6, 0.9:
        eager(progress, 1 - progress)
        recorded(progress, 1 - progress)
    assert recorded.seed[1] == 4 * recorded.stage.batch
    torch.testing.assert_close(recorded.optimiser.weights, eager.optimiser.weights)


@pytest.mark.parametrize("number", range(3))
def test_the_stages_for_correlated_colour_stacks_read_nothing_back_either(number):
    settings, meta = Settings(patch=16, fusion="blend"), torch.device("meta")
    stage = plan_stages(settings, CPU, False, Kind(3, True, True))[number]
    depths = [
        {"noisy": 3, "context": 12, "scale": 3, "noise": 1},
        {"noisy": 3, "context": 12, "scale": 3, "target": 3, "error": 3},
        {"noisy": 48, "target": 6},
    ][number]
    tiles = {name: torch.rand(2, n, 32, 32) for name, n in (depths | {"mask": 1}).items()}
    spectra = (torch.ones(1, 3, 16, 16), torch.eye(3)[None]) if "noise" in tiles else None
    feed = Feed(Layers(tiles, torch.full((2, 2), 32), correlations=spectra), meta)
    step = step_module.Step(stage, settings, stage.build(3).to(meta), feed)
    step(0.5, 1.0)
    assert step.optimiser.gradient.is_meta


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["csu", "nbr", "b2ub", "struct-n2v"])
def test_the_cuda_graph_gives_what_plain_steps_give(method, scene, monkeypatch):
    graphed = csu_fast.train(scene[0], method=method, steps=20, device="cuda")
    monkeypatch.setattr(step_module, "_STEPS_BEFORE_CAPTURE", 100)
    assert same_weights(graphed, csu_fast.train(scene[0], method=method, steps=20, device="cuda"))


def test_a_step_is_freed_without_the_collector():
    step = make_step(CPU, method="nbr")
    step(0.5, 1.0)
    alive = weakref.ref(step)
    del step
    assert alive() is None


def test_training_takes_a_callers_precision_and_autocast(scene):
    ieee = setting(torch.backends.cudnn.conv, "fp32_precision", "ieee")
    with ieee, torch.autocast("cpu"), ops.use_backend("reference"):
        model = csu_fast.train(scene[0][:48, :48], steps=4, device="cpu")
    assert model.noise


def test_adam_is_pytorchs():
    ours = NETWORKS["dncnn"](1, depth=3, width=16).to(memory_format=torch.channels_last)
    theirs, images = copy.deepcopy(ours), torch.randn(2, 1, 8, 8)
    optimiser, adam = (
        Optimiser(ours, "adam", 0.01, 0.1),
        torch.optim.Adam(theirs.parameters(), 0.01, weight_decay=0.1, eps=1e-10),
    )
    for _ in range(5):
        optimiser.step(ours(images)[0].square().mean(), torch.tensor(1.0))
        adam.zero_grad()
        theirs(images)[0].square().mean().backward()
        adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-4, atol=1e-4)


def test_an_overflow_skips_the_step_and_halves_the_loss_scale():
    network, images, rate = NETWORKS["unet"](1), torch.randn(1, 1, 8, 8), torch.tensor(1.0)
    optimiser = Optimiser(network, scales_loss=True)
    weights, scale = optimiser.weights.clone(), optimiser.state["loss_scale"].item()
    optimiser.step(network(images)[0].square().mean() * torch.inf, rate)
    assert torch.equal(optimiser.weights, weights)
    assert optimiser.state["loss_scale"] == scale / 2
    optimiser.step(network(images)[0].square().mean(), rate)
    assert optimiser.weights.isfinite().all()
    assert not torch.equal(optimiser.weights, weights)


def test_tiles_that_do_not_fit_stream_through_a_window(device):
    numbers = torch.arange(20)
    layers = Layers(
        {"noisy": numbers.float().view(-1, 1, 1, 1).repeat(1, 1, 2, 2)}, numbers.repeat(2, 1).T
    )
    stepwise, resumed = (Feed(layers, torch.device(device), most_bytes=6 * 16) for _ in range(2))
    seen = set()
    for step in range(15):
        stepwise.advance_to(step)
        assert stepwise.tiles[:, 0, 0, 0].tolist() == stepwise.extents[:, 0].tolist()
        seen.update(stepwise.extents[:, 0].tolist())
    resumed.advance_to(14)
    assert (len(stepwise.tiles), len(seen)) == (6, 20)
    assert torch.equal(resumed.tiles, stepwise.tiles)


def test_running_out_of_memory_means_smaller_tiles(model, device):
    denoiser = Denoiser(copy.deepcopy(model.networks["grey"]).to(device))
    images, sizes = torch.randn(3, 1, 200, 240), []

    def within(most):
        def limited(batch):
            sizes.append(batch.numel())
            if batch.numel() > most:
                raise torch.OutOfMemoryError
            return denoiser(batch)

        return run_tiled(limited, images, denoiser, torch.device(device))

    np.testing.assert_allclose(within(20_000), within(10**9), atol=1e-2)
    assert sizes[0] == sizes[-1] == images.numel()
    with pytest.raises(torch.OutOfMemoryError):
        within(100)
