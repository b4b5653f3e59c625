"""Splitting one series' blocks over the team. The leader gets them all, in order."""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import distributed as dist

from csu_fast import team
from csu_fast.cli.plan import Task
from csu_fast.inference.model import Model
from csu_fast.inference.predictor import Predictor
from csu_fast.io.series import Block, Series


def shared_blocks(predictor: Predictor, series: Series, dtype: np.dtype) -> Iterator[NDArray]:
    """For the leader, while every other process is in `send_blocks`."""
    own = _own_blocks(predictor, series, dtype)
    everything = np.broadcast_to(0, series.shape)
    for owner, index in zip(itertools.cycle(range(team.size())), series.block_indices()):
        if owner == 0:
            yield next(own).pixels
        else:
            dist.recv(_as_bytes(pixels := np.empty(everything[index].shape, dtype)), owner)
            yield pixels


def send_blocks(model: Model, task: Task) -> None:
    with task.open() as file:
        for series, predictor, dtype in task.predictors(model, file):
            for _, pixels in _own_blocks(predictor, series, dtype):
                dist.send(_as_bytes(np.ascontiguousarray(pixels)), 0)


def _own_blocks(predictor: Predictor, series: Series, dtype: np.dtype) -> Iterator[Block]:
    indices = itertools.islice(series.block_indices(), team.rank(), None, team.size())
    return predictor.blocks(series, dtype, (Block(index, series.read(index)) for index in indices))


def _as_bytes(pixels: NDArray) -> torch.Tensor:
    return torch.from_numpy(pixels.reshape(-1).view(np.uint8))
