"""Things that happen in one plane only, planted in a stack's tiles.

A network that had only seen steady scenes would smear a rare flash over its neighbours in time.
"""

import dataclasses

import numpy as np
import torch

from csu_fast.noise.calibration import NOISE_AFTER_SCALING
from csu_fast.training.pool import Pool

_PIXELS_A_FLASH = 40**2
_WIDTHS, _HEIGHTS = (0.8, 6.0), (1.0, 30.0)  # in pixels, and in standard deviations of the noise


def with_surprises(pool: Pool, seed: int) -> Pool:
    """A third of the tiles get flashes and steps in brightness, and some lose their neighbours."""
    assert pool.context is not None
    rng, untouched = np.random.default_rng(seed), pool.untouched.clone()
    planes = pool.inputs.unflatten(1, (-1, pool.noisy.shape[1]))
    for number, (height, width) in enumerate(pool.extents.tolist()):
        if number % 12 == 5:
            planes[number, 1:] = 0
        if number % 3 != 1:
            continue
        rows, columns = torch.arange(height)[:, None], torch.arange(width)
        for _ in range(height * width // _PIXELS_A_FLASH + 1):
            size, peak = (np.exp(rng.uniform(*np.log(span))) for span in (_WIDTHS, _HEIGHTS))
            down, across = (
                (-((at - rng.uniform(0, len(at))) / size).square() / 2).exp()
                for at in (rows, columns)
            )
            plane = 0 if rng.random() < 0.4 else rng.integers(1, planes.shape[1])
            sign = 1 if rng.random() < 0.85 else -1
            planes[number, plane, :, :height, :width] += (
                sign * peak * NOISE_AFTER_SCALING * down * across
            )
            if plane == 0:  # it has no shot noise, so it says nothing of the noise's curve
                untouched[number, 0, :height, :width] *= peak * down * across < 0.3
        planes[number, rng.integers(1, planes.shape[1])] += rng.normal(0, NOISE_AFTER_SCALING)
    noisy, context = planes[:, 0], planes[:, 1:].flatten(1, 2)
    return dataclasses.replace(pool, noisy=noisy, context=context, untouched=untouched)
