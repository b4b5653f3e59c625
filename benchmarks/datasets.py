"""Noisy images with their references, which serve for scoring only."""

import numpy as np

from csu_fast import metrics
from csu_fast.io.formats import open_image
from csu_fast.noise.synthesis import generate_scene, photograph


def read(path):
    with open_image(path) as file:
        return file.series[0].read(())


def with_gaussian_noise(folder, sigma):
    """Unclipped float32, drawn from one generator in file order."""
    rng = np.random.default_rng(0)
    clean = {path.stem: read(path) for path in sorted(folder.glob("*.png"))}
    return {
        n: ((x + rng.normal(0, sigma, x.shape)).astype(np.float32), x) for n, x in clean.items()
    }


def real_pairs(folder, pattern="*"):
    paths = sorted((folder / "noisy").glob(pattern))
    return {path.stem: (read(path), read(folder / "gt" / path.name)) for path in paths}


def generated(count=8, side=512):
    """Needs no data folder. Scaled to the 8-bit range of the others."""
    rng = np.random.default_rng(0)
    pairs = (photograph(generate_scene(side, rng), rng) for _ in range(count))
    return {
        f"scene-{number}": (
            (noisy * (255 / truth.max())).astype(np.float32),
            truth * (255 / truth.max()),
        )
        for number, (noisy, truth) in enumerate(pairs)
    }


PUBLIC = {
    "set12": lambda data: with_gaussian_noise(data / "Set12", 25),
    "fmd_confocal": lambda data: real_pairs(data / "FMD", "Confocal*"),
    "fmd_two_photon": lambda data: real_pairs(data / "FMD", "TwoPhoton*"),
    "fmd_widefield": lambda data: real_pairs(data / "FMD", "WideField*"),
    "kodak": lambda data: with_gaussian_noise(data / "Kodak24", 25),
}


def psnr(image, reference):
    """Peak 255, after clipping to the 8-bit range."""
    return metrics.psnr(np.clip(image, 0, 255), reference)
