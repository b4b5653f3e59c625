"""The reference for the kernels' counter-based generator, Philox4x32-10."""

import torch
from torch import Tensor
from torch.nn import functional as F

_LOW = 0xFFFFFFFF


def seed_tensor(seed: int | Tensor, device: torch.device) -> Tensor:
    """Random ops read ``[key, number of the first sample]`` from an int64 tensor."""
    if isinstance(seed, Tensor):
        return seed
    key = seed - 2**64 if seed >= 2**63 else seed  # PyTorch's own seeds are unsigned
    # A copy from the host would wait for a GPU, and cannot be captured in a CUDA graph.
    return F.pad(torch.full((1,), key, device=device), (0, 1))


def sample_draws(seed: Tensor, samples: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    """Draw `index` of each of the batch's `samples`. The two broadcast."""
    return philox(seed[0], *torch.broadcast_tensors(seed[1] + samples, index))


def philox(
    key: Tensor, numbers: Tensor, index: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Four 32-bit words, held in int64, for each draw number."""
    c0, c1 = numbers & _LOW, (numbers >> 32) & _LOW
    index = torch.zeros_like(numbers) if index is None else index
    c2, c3 = index & _LOW, (index >> 32) & _LOW
    k0, k1 = key & _LOW, (key >> 32) & _LOW
    for _ in range(10):
        first, second = c0 * 0xD2511F53, c2 * 0xCD9E8D57  # may wrap; the 64 bits are still right
        c0, c1 = ((second >> 32) ^ c1 ^ k0) & _LOW, second & _LOW
        c2, c3 = ((first >> 32) ^ c3 ^ k1) & _LOW, first & _LOW
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return c0, c1, c2, c3


def below(words: Tensor, bound: Tensor | int) -> Tensor:
    """Integers in [0, bound), for bound < 2³¹."""
    return (words * bound) >> 32


def derived_seed(seed: Tensor, stream: int) -> Tensor:
    """An unrelated sequence for the same samples. `stream` is a power of two, up to 64."""
    return torch.stack([seed[0] ^ (stream << 56), seed[1]])
