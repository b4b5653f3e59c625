"""Buffers that outlive a call. Page faults on fresh memory would cost as much as a thin layer."""

import weakref

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_LINE = 16  # floats in a cache line


def allocate(floats: int) -> NDArray:
    """Uninitialised and aligned. NumPy asks for huge pages, which PyTorch does not."""
    room = np.empty(floats + _LINE, np.float32)
    start = -(room.ctypes.data // 4) % _LINE
    return room[start : start + floats]


class Pool:
    """Lends buffers as tensors. One comes back when its tensor's storage is freed.

    Args:
        exact: lend only a buffer of the very size, as suits many that are out at once.
    """

    def __init__(self, exact: bool) -> None:
        self._exact = exact
        self._spare: dict[int, list[NDArray]] = {}

    def lend(self, floats: int) -> Tensor:
        key = floats if self._exact else 0
        try:
            buffer = self._spare[key].pop()
        except (KeyError, IndexError):
            buffer = None
        if buffer is None or len(buffer) < floats:
            del buffer
            self._spare.clear()  # the shapes have changed, so the others are of no use either
            buffer = allocate(floats)
        loan = buffer[:]
        weakref.finalize(loan, self._take_back, key, buffer).atexit = False
        return torch.from_numpy(loan)

    def _take_back(self, key: int, buffer: NDArray) -> None:
        self._spare.setdefault(key, []).append(buffer)
