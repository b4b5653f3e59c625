"""What a fusion trains on."""

import dataclasses
import itertools

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast.inference.ensembles import Ensemble
from csu_fast.inference.tiling import round_up
from csu_fast.training.feed import Layers
from csu_fast.training.labels import in_batches
from csu_fast.training.layers import drawn_noise
from csu_fast.training.pool import Pool

# Mirrored draws cancel, so R2R can use a weak one that hardly changes the branches' results.
_ADDED_NOISE = 0.2


@torch.no_grad()
def paired_layers(pool: Pool, ensemble: Ensemble, device: torch.device) -> Layers:
    return _layers(pool, _results(pool, pool.inputs, ensemble, device), pool.target)


@torch.no_grad()
def unpaired_layers(pool: Pool, ensemble: Ensemble, scale: Tensor, device: torch.device) -> Layers:
    """`scale` is the noise's standard deviation."""
    noise = drawn_noise(pool, scale)
    results, targets = [], []
    for draw in noise, -noise:
        noisier = dataclasses.replace(pool, noisy=pool.noisy + _ADDED_NOISE * draw)
        results.append(_results(pool, noisier.inputs, ensemble, device))
        targets.append(pool.noisy - draw / _ADDED_NOISE)
    return _layers(pool, torch.cat(results, dim=1), torch.cat(targets, dim=1))


def _layers(pool: Pool, results: Tensor, target: Tensor | None) -> Layers:
    return pool.layers(noisy=results, target=target, context=None)


def _results(pool: Pool, inputs: Tensor, ensemble: Ensemble, device: torch.device) -> Tensor:
    """Without the tiles' padding, which a whole-image DCT would spread."""
    side, upright, results = inputs.shape[-1], pool.has_direction, []
    sizes = [
        tuple(round_up(n, ensemble.alignment) for n in extent) for extent in pool.extents.tolist()
    ]
    for (height, width), alike in itertools.groupby(range(len(inputs)), sizes.__getitem__):
        tiles = inputs[list(alike), :, :height, :width]
        found = in_batches(lambda x: ensemble.fusion_input(x, upright), tiles, device)
        results.append(F.pad(found, (0, side - width, 0, side - height)))
    return torch.cat(results)
