"""Backbones, images and quick fusions, as tensors on [0, 1]."""

import dataclasses
from pathlib import Path

import numpy as np
import torch

import csu_fast
from benchmarks import datasets
from csu_fast.inference.branches import by_mode
from csu_fast.training.feed import Feed, Layers
from csu_fast.training.recipes import plan_fusion
from csu_fast.training.settings import Settings
from csu_fast.training.step import Step, usual_rate

CPU = torch.device("cpu")
BLIND = {"method": "supervised", "add_noise": "gaussian:0-55"}


def psnr(images, clean):
    errors = (images.clamp(0, 1) - clean).square().mean((1, 2, 3))
    return (-10 * errors.log10()).mean().item()


def with_noise(clean, sigma):
    """Clipped, as in the report."""
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(sigma))
    return (clean + sigma / 255 * noise).clamp(0, 1)


@dataclasses.dataclass(frozen=True)
class Lab:
    data: Path
    out: Path
    steps: int
    images: int

    def crops(self, folder, side=180):
        paths = sorted((self.data / folder).glob("*.png"))
        spread = paths[:: max(len(paths) // self.images, 1)][: self.images]
        crops = [datasets.read(path)[:side, :side] for path in spread]
        return torch.from_numpy(np.stack(crops))[:, None] / 255

    def backbone(self, name):
        """Released weights if there are any. Otherwise a narrow one, trained here and kept."""
        path = self.data / "weights" / f"deu_{name}.safetensors"
        if not path.exists() and not (path := self.out / f"{name}.safetensors").exists():
            options = {"network": name, "network_options": {"width": 16}, "steps": 4 * self.steps}
            csu_fast.train(self.data / "Train400", **BLIND, **options).save(path)
        return csu_fast.load(path, CPU)

    def denoiser(self, name):
        return self.backbone(name).ensemble("grey", "none").denoiser

    def branch_results(self, name, clean, sigma):
        """(N, 13, H, W)."""
        denoise, images = self.denoiser(name), with_noise(clean, sigma).split(1)
        return torch.stack([by_mode(denoise, x, range(13), clips=True)[:, 0, 0] for x in images])

    def fusion(self, results, clean, attention, branches):
        """Trains on results that many cells share, which `csu_fast.train` would compute anew."""
        settings = Settings("supervised", fusion=attention, fusion_options={"branches": branches})
        stage = plan_fusion(settings, CPU, teacher=False, share=1.0)
        torch.manual_seed(0)
        network = csu_fast.accelerate(stage.build(1))
        tiles = {"noisy": results, "target": clean, "mask": torch.ones_like(clean)}
        extents = torch.tensor(clean.shape[2:]).repeat(len(clean), 1)
        step = Step(stage, settings, network, Feed(Layers(tiles, extents), CPU))
        for number in range(self.steps):
            step(0.0, usual_rate(number + 1, number / self.steps))
        return network.eval().requires_grad_(False)
