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
    glow = blur(glow, side / 10)
    return 2 + blur(filaments, 1.2) + 900 * blur(spots, 1.8) + 8 * glow / glow.max()


def _frequencies(side: int) -> NDArray:
    return np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))


def blur(image: NDArray, sigma: float) -> NDArray:
    """Of the last two axes, which are equally long. It wraps round."""
    frequency = _frequencies(image.shape[-1])
    gain = np.exp(-2 * (np.pi * sigma * frequency) ** 2)
    return np.fft.irfft2(np.fft.rfft2(image) * gain, image.shape[-2:])


def photograph(photons: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """A 16-bit camera's frame, with shot and read noise, and the frame's expected value."""
    gain, offset, read_noise = 6, 100, 8
    frame = rng.normal(gain * rng.poisson(photons) + offset, read_noise)
    return np.rint(frame).astype(np.uint16), gain * photons + offset


def generate_leaves(side: int, rng: np.random.Generator, colour: bool = False) -> NDArray:
    """Overlapping shapes of all sizes, which have the statistics of photographs. About 0 to 1.

    Colours come first in the result's shape.
    """
    saturation = rng.uniform(0.01, 0.12) if colour else 0

    def tinted(shade: NDArray) -> NDArray:
        if not colour:
            return shade
        gain, tint = rng.normal(size=(2, 3, 1, 1)) * saturation
        return shade + gain * (shade - shade.mean()) + tint

    frequency = _frequencies(side) + 1 / side
    spectra = np.fft.rfft2(rng.normal(size=(4, side, side)))
    textures = np.fft.irfft2(spectra / frequency ** rng.uniform(0.5, 2, (4, 1, 1)), (side, side))
    textures /= textures.std(axis=(1, 2), keepdims=True)
    image = tinted(rng.uniform(0.2, 0.8) + 0.1 * textures[0])
    smallest, spread = rng.uniform(1.5, 8), rng.uniform(0.08, 0.3)
    # Large shapes come among the small ones, and leave smooth areas as a sky or a wall does.
    for _ in range(int(rng.uniform(0.1, 1) * side**2 / smallest**2 / 6)):
        radius = min(smallest * rng.random() ** -0.6, side / 2)
        centre, angle = rng.uniform(0, side, 2), rng.uniform(0, np.pi)
        rows, columns = (
            np.arange(max(int(at - 1.5 * radius), 0), min(int(at + 1.5 * radius) + 2, side))
            for at in centre
        )
        down, right = (rows - centre[0])[:, None], columns - centre[1]
        along = down * np.cos(angle) + right * np.sin(angle)
        across = right * np.cos(angle) - down * np.sin(angle)
        width = radius * rng.random() ** 1.5 + 0.3
        if rng.random() < 0.5:
            depth = np.minimum(radius - abs(along), width - abs(across))
        else:
            depth = (1 - np.hypot(along / radius, across / width)) * width
        place = ..., rows[:, None], columns
        shade = rng.normal(0.5, spread) + rng.normal(0, 0.06) * along / radius
        shade = shade + rng.exponential(0.02) * textures[rng.integers(4)][place]
        if rng.random() < 0.1:
            shade += rng.uniform(0, 0.2) * np.sin(across * rng.uniform(0.3, 2))
        image[place] += (depth + 0.5).clip(0, 1) * (tinted(shade) - image[place])
    return blur(image, rng.uniform(0, 0.9) if rng.random() < 0.8 else rng.uniform(1, 2.5))
