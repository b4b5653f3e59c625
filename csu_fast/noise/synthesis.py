"""Generated fluorescence images, and a camera's noise to put on them."""

import numpy as np
from numpy.typing import NDArray


def generate_scene(side: int, rng: np.random.Generator) -> NDArray:
    """Filaments and spots on a faint glow, in mean photons a pixel."""
    filaments, spots, glow = np.zeros((3, side, side))
    for _ in range(side // 12):
        heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.02, 4 * side))
        path = rng.uniform(0, side, (2, 1)) + np.cumsum([np.sin(heading), np.cos(heading)], 1) / 4
        np.add.at(filaments, tuple(path.astype(int) % side), rng.uniform(5, 20))
    for canvas, count in (spots, side // 4), (glow, 6):
        canvas[tuple(rng.integers(side, size=(2, count)))] = rng.uniform(0.3, 1, count)
    glow = _blur(glow, side / 10)
    return 2 + _blur(filaments, 1.2) + 900 * _blur(spots, 1.8) + 8 * glow / glow.max()


def _blur(image: NDArray, sigma: float) -> NDArray:
    frequency = np.hypot(np.fft.fftfreq(len(image))[:, None], np.fft.rfftfreq(len(image)))
    gain = np.exp(-2 * (np.pi * sigma * frequency) ** 2)
    return np.fft.irfft2(np.fft.rfft2(image) * gain, image.shape)


def photograph(photons: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """A 16-bit camera's frame, with shot and read noise, and the frame's expected value."""
    gain, offset, read_noise = 6, 100, 8
    frame = rng.normal(gain * rng.poisson(photons) + offset, read_noise)
    return np.rint(frame).astype(np.uint16), gain * photons + offset
