"""Trains the default recipe's starting networks, from generated images alone.

python scripts/train_starting_networks.py student|teacher [--steps N]
"""

import dataclasses

import click
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from csu_fast import accelerate, ops
from csu_fast.inference.archive import Archive
from csu_fast.methods import METHODS
from csu_fast.methods.base import Batch
from csu_fast.networks.blind_spot import BlindSpotNet
from csu_fast.networks.unet import UNet
from csu_fast.noise.calibration import NOISE_AFTER_SCALING
from csu_fast.noise.synthesis import blur, generate_leaves, generate_scene
from csu_fast.training.feed import Feed, Layers
from csu_fast.training.recipes import Stage
from csu_fast.training.settings import Settings
from csu_fast.training.starting import FOLDER
from csu_fast.training.step import Step, usual_rate

SIDE, IMAGES = 160, 1500


def scaled_image(rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """A clean image and its noise level, in the units that calibration would give them."""
    if rng.random() < 0.8:
        clean = generate_leaves(SIDE, rng)
        # Some are dark and sparse, as fluorescence is.
        clean = clean.clip(0) ** rng.uniform(2, 5) if rng.random() < 0.25 else clean
    else:
        clean = blur(generate_scene(SIDE, rng), rng.uniform(0, 1.5))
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


def student_loss(network: nn.Module, batch: Batch) -> Tensor:
    image, log_variance = network(ops.add_noise(batch.noisy, batch.seed, batch.scale))
    spread = ops.niau_loss(image.detach(), batch.noisy, log_variance, lam=1.0)
    return ops.masked_mse(image, batch.noisy) + 2e-4 * spread


def teacher_loss(network: nn.Module, batch: Batch) -> Tensor:
    """The blind-spot likelihood, with the mean over the predicted pixel's own noise taken."""
    mean, log_variance = network(ops.add_noise(batch.noisy, batch.seed, batch.scale))
    error = (mean - batch.noisy).square() + batch.scale.square()
    return (error * (-log_variance).exp() + log_variance).mean()


ROLES = {
    "student": (lambda: UNet(1, uncertainty=True, summed=True), student_loss, 64, 110_000),
    "teacher": (lambda: BlindSpotNet(1), teacher_loss, 40, 36_000),
}


@click.command()
@click.argument("role", type=click.Choice(list(ROLES)))
@click.option("--steps", type=int)
def main(role: str, steps: int | None) -> None:
    build, loss, patch, usual_steps = ROLES[role]
    steps, rng = steps or usual_steps, np.random.default_rng(0)
    images = torch.tensor(np.array([scaled_image(rng) for _ in range(IMAGES)], np.float32))
    # The generator's blur wraps round, which no real image does.
    clean, scale = images[:, :, 4:-4, 4:-4].split(1, dim=1)
    tiles = {"noisy": clean, "scale": scale, "mask": torch.ones_like(clean)}
    feed = Feed(Layers(tiles, torch.full((IMAGES, 2), SIDE - 8)), torch.device("cpu"))
    torch.manual_seed(0)
    network = build().to(memory_format=torch.channels_last)
    method = dataclasses.replace(METHODS["supervised"], loss=loss)
    stage = Stage(role, method, loss, build, 1.0, 4, patch, learning_rate=0.0012)
    step = Step(stage, Settings(weight_decay=0.01), accelerate(network), feed)
    with click.progressbar(range(steps)) as numbers:
        for number in numbers:
            step(number / steps, usual_rate(number + 1, number / steps))
    Archive("start", {role: network}, {"steps": steps}).save(FOLDER / f"{role}.safetensors")


if __name__ == "__main__":
    main()
