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


def moving_stack(frames=24, side=192, seed=0):
    """Two layers of filaments and spots that cross at 1 and 1.8 pixels a frame."""
    rng = np.random.default_rng(seed)
    layers = [np.fft.fft2(generate_scene(side, rng)) for _ in range(2)]
    down, across = np.meshgrid(*[np.fft.fftfreq(side)] * 2, indexing="ij")
    steps = [np.exp(-2j * np.pi * (down * y + across * x)) for y, x in ((0.6, 0.8), (1.0, -1.5))]
    moved = [
        sum(one * step**t for one, step in zip(layers, steps, strict=True)) for t in range(frames)
    ]
    noisy, truth = photograph(np.fft.ifft2(moved).real.clip(0) / 4, rng)
    return noisy.astype(np.float32) * (255 / truth.max()), truth * (255 / truth.max())


def _frames_apart(_):
    return {f"frame-{n:02}": pair for n, pair in enumerate(zip(*moving_stack(), strict=True))}


PUBLIC = {
    "set12": lambda data: with_gaussian_noise(data / "Set12", 25),
    "bsd68": lambda data: with_gaussian_noise(data / "BSD68", 25),
    "kodak": lambda data: with_gaussian_noise(data / "Kodak24", 25),
    "fmd": lambda data: real_pairs(data / "FMD"),
    "fmd_confocal": lambda data: real_pairs(data / "FMD", "Confocal*"),
    "fmd_two_photon": lambda data: real_pairs(data / "FMD", "TwoPhoton*"),
    "fmd_widefield": lambda data: real_pairs(data / "FMD", "WideField*"),
    "cc15": lambda data: real_pairs(data / "CC15"),
    "generated": lambda _: generated(),
    "stack": lambda _: {"stack": moving_stack()},
    "stack_frames": _frames_apart,
    # Only the error bars are tuned on any of these, and on neither of the first two.
    "w2s": lambda data: real_pairs(data / "W2S"),
    "bsd68_40": lambda data: with_gaussian_noise(data / "BSD68", 40),
    "set14_15": lambda data: with_gaussian_noise(data / "Set14", 15),
    "set14_50": lambda data: with_gaussian_noise(data / "Set14", 50),
    "set12_10": lambda data: with_gaussian_noise(data / "Set12", 10),
}
FRAMES_IN_REFERENCE = {"fmd": 50, "w2s": 400, "cc15": 500}
NEEDS_FIT = {"w2s"}  # its references are on another scale


def fitted(reference, image):
    """The reference at the image's gain and offset."""
    gain, offset = np.polyfit(reference.ravel().astype(float), image.ravel(), 1)
    return gain * reference + offset


def psnr(image, reference):
    """Peak 255, after clipping to the 8-bit range."""
    return metrics.psnr(np.clip(image, 0, 255), reference)
