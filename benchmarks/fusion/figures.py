"""The report's Figures 3.1 to 3.3. Each takes a figure, a denoiser and clean images."""

import numpy as np
import torch

from benchmarks.fusion.lab import psnr, with_noise
from csu_fast import ops


def removed_noise(figure, denoise, clean):
    noisy = with_noise(clean, 25)
    upright = (noisy - denoise(noisy)).abs().mean((0, 1))
    turned = (noisy - denoise(noisy.rot90(1, (2, 3))).rot90(-1, (2, 3))).abs().mean((0, 1))
    maps = {"upright": upright, "turned by 90°": turned, "difference": upright - turned}
    for axes, (title, values) in zip(figure.subplots(1, 3), maps.items(), strict=True):
        figure.colorbar(axes.imshow(255 * values), label="mean size of the removed noise")
        axes.set_title(title)


def power_spectrum(figure, denoise, clean):
    frequencies = torch.fft.fftfreq(side := clean.shape[-1])
    rings = (side * frequencies.hypot(frequencies[:, None])).round().long().ravel()
    for axes, sigma in zip(figure.subplots(1, 3, sharey=True), (10, 30, 50), strict=True):
        noisy = with_noise(clean, sigma)
        for label, images in {"clean": clean, "noisy": noisy, "denoised": denoise(noisy)}.items():
            power = torch.fft.fft2(images, norm="ortho").abs().square().mean((0, 1)).ravel()
            by_ring = (rings.bincount(power) / rings.bincount())[1 : side // 2]
            axes.semilogy(frequencies[1 : side // 2], by_ring, label=label)
        axes.set(title=f"σ = {sigma}", xlabel="cycles a pixel", ylabel="power")
        axes.legend()


def mask_radius(figure, denoise, clean):
    radii, noisy = np.arange(1, 10) / 10, with_noise(clean, 25)
    kinds = {"a band 0.1 wide, from": 0.1, "everything from": 1}
    for axes, (title, width) in zip(figure.subplots(1, 2), kinds.items(), strict=True):
        bands = [(radius, min(radius + width, 1)) for radius in radii]
        masked = ops.dct_mask(noisy, bands).clamp(0, 1)
        sets = {
            "clean": ops.dct_mask(clean, bands),
            "noisy": masked,
            "denoised": map(denoise, masked),
        }
        for label, stack in sets.items():
            axes.plot(radii, [psnr(images, clean) for images in stack], "o-", label=label)
        axes.set(xlabel=f"masking {title} this radius", ylabel="PSNR, dB")
        axes.legend()
