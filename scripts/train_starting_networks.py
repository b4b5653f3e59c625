"""Trains the default recipe's starting networks, from generated images alone.

python scripts/train_starting_networks.py grey|colour student|teacher

A colour network starts from the grey one. Each takes 8 to 15 minutes on one core.
"""

import dataclasses
import functools

import click
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from csu_fast import accelerate, ops
from csu_fast.inference.archive import Archive
from csu_fast.inference.kinds import Kind
from csu_fast.methods import METHODS
from csu_fast.methods.base import Batch
from csu_fast.methods.blind_spot import BlindPrediction
from csu_fast.networks.blind_spot import BlindSpotNet
from csu_fast.networks.unet import UNet
from csu_fast.noise.calibration import NOISE_AFTER_SCALING
from csu_fast.noise.synthesis import blur, generate_leaves, generate_scene
from csu_fast.training.feed import Feed, Layers
from csu_fast.training.recipes import Stage
from csu_fast.training.settings import Settings
from csu_fast.training.starting import FOLDER, shipped, start_from
from csu_fast.training.step import Step, usual_rate

SIDE, IMAGES = 160, {"grey": 1500, "colour": 900}


def grey_image(rng: np.random.Generator) -> NDArray:
    if rng.random() >= 0.8:
        return blur(generate_scene(SIDE, rng), rng.uniform(0, 1.5))
    leaves = generate_leaves(SIDE, rng)
    # Some are dark and sparse, as fluorescence is.
    return leaves.clip(0) ** rng.uniform(2, 5) if rng.random() < 0.25 else leaves


def scaled(clean: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """A clean image and its noise level, in the units that calibration would give them."""
    variance = np.ones_like(clean)
    if rng.random() < 0.4:
        variance = clean.clip(0) + clean.mean() * rng.uniform(0.05, 1)
    level = NOISE_AFTER_SCALING * rng.uniform(0.88, 1.02)
    contrast = level * np.exp(rng.normal(np.log(1.6), 0.7))
    offset = rng.normal(0, 0.6)
    return (
        ((clean - clean.mean()) / clean.std() + offset) * contrast,
        level * np.sqrt(variance / variance.mean()),
    )


def example(channels: int, rng: np.random.Generator) -> NDArray:
    """(2, channels, SIDE, SIDE). Some colour images have unrelated channels."""
    if channels == 3 and rng.random() < 0.85:
        return np.array(scaled(generate_leaves(SIDE, rng, colour=True), rng), np.float32)
    return np.stack([scaled(grey_image(rng), rng) for _ in range(channels)], 1, dtype=np.float32)


def student_loss(network: nn.Module, batch: Batch) -> Tensor:
    image, log_variance = network(ops.add_noise(batch.noisy, batch.seed, batch.scale))
    spread = ops.niau_loss(image.detach(), batch.noisy, log_variance, lam=1.0)
    return ops.masked_mse(image, batch.noisy) + 2e-4 * spread


def teacher_loss(network: nn.Module, batch: Batch) -> Tensor:
    """The blind-spot likelihood, with the mean over the predicted pixel's own noise taken."""
    blind = BlindPrediction.of(*network(ops.add_noise(batch.noisy, batch.seed, batch.scale)))
    variance = batch.scale.square()
    passed_on = [(row.square() * variance[:, : row.shape[1]]).sum(1) for row in blind.couplings]
    error = (blind.given_earlier_channels(batch.noisy) - batch.noisy).square() + variance
    error = error + torch.stack([torch.zeros_like(error[:, 0]), *passed_on], dim=1)
    return (error / blind.variance + blind.log_variance).mean()


ROLES = {
    "student": (functools.partial(UNet, uncertainty=True, summed=True), student_loss, 64),
    "teacher": (BlindSpotNet, teacher_loss, 40),
}
STEPS = {
    ("grey", "student"): 110_000,
    ("grey", "teacher"): 36_000,
    ("colour", "student"): 55_000,
    ("colour", "teacher"): 18_000,
}


@click.command()
@click.argument("kind", type=click.Choice(["grey", "colour"]))
@click.argument("role", type=click.Choice(list(ROLES)))
def main(kind: str, role: str) -> None:
    (build, loss, patch), steps = ROLES[role], STEPS[kind, role]
    channels, rng = Kind.named(kind).channels, np.random.default_rng(0)
    images = torch.from_numpy(np.array([example(channels, rng) for _ in range(IMAGES[kind])]))
    # The generator's blur wraps round, which no real image does.
    clean, scale = images[..., 4:-4, 4:-4].unbind(1)
    tiles = {"noisy": clean, "scale": scale, "mask": torch.ones_like(clean[:, :1])}
    feed = Feed(Layers(tiles, torch.full((len(clean), 2), SIDE - 8)), torch.device("cpu"))
    torch.manual_seed(0)
    network = build(channels).to(memory_format=torch.channels_last)
    if kind == "colour":
        start_from(shipped("grey", role), network)
    method = dataclasses.replace(METHODS["supervised"], loss=loss)
    stage = Stage(role, method, loss, build, 1.0, 4, patch, learning_rate=0.0012)
    step = Step(stage, Settings(weight_decay=0.01), accelerate(network), feed)
    with click.progressbar(range(steps)) as numbers:
        for number in numbers:
            step(number / steps, usual_rate(number + 1, number / steps))
    Archive("start", {role: network}, {"steps": steps}).save(FOLDER / f"{kind}-{role}.safetensors")


if __name__ == "__main__":
    main()
