"""Muon's orthogonalising (Jordan et al. 2024), for all of a network's layers in one call."""

import operator
from collections.abc import Sequence

import torch
from torch import Tensor

from csu_fast.ops.registry import register

ITERATIONS = 5
POLYNOMIAL = 3.4445, -4.775, 2.0315


def orthogonalise(flat: Tensor, rows: Sequence[int], columns: Sequence[int]) -> Tensor:
    """Brings the singular values of each matrix near 1. They lie in `flat` one after another."""
    # A GPU replays the reference's many small calls as one graph.
    return (_on_cpu if flat.is_cpu else orthogonalise_reference)(flat, rows, columns)


def orthogonalise_reference(flat: Tensor, rows: Sequence[int], columns: Sequence[int]) -> Tensor:
    """A Newton-Schulz iteration multiplies X by a polynomial in X·Xᵀ, so it can run on those small
    Gram matrices alone. Padded to one size, all layers share each product.
    """
    parts = flat.split(list(map(operator.mul, rows, columns)))
    matrices = [part.view(count, -1) for part, count in zip(parts, rows, strict=True)]
    gram = flat.new_zeros(len(matrices), max(rows), max(rows))
    for padded, matrix in zip(gram, matrices, strict=True):
        padded[: len(matrix), : len(matrix)] = matrix @ matrix.T
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1).clamp_min(1e-30)[:, None, None]
    gram /= squared_norm
    identity = torch.eye(max(rows), dtype=flat.dtype, device=flat.device)
    product, (a, b, c) = identity * squared_norm.rsqrt(), POLYNOMIAL
    for remaining in reversed(range(ITERATIONS)):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c).add_(identity, alpha=a)
        product = factor @ product
        if remaining:
            gram = factor @ gram @ factor
    results = (p[: len(m), : len(m)] @ m for p, m in zip(product, matrices, strict=True))
    return torch.cat([one.view(-1) for one in results])


def _allocate(flat: Tensor, rows: Sequence[int], columns: Sequence[int]) -> tuple[Tensor]:
    sizes = [a * b for a, b in zip(rows, columns, strict=True)]
    is_flat = flat.shape == (sum(sizes),) and flat.is_contiguous()
    if not is_flat or min(*rows, *columns) < 1 or flat.dtype not in (torch.float32, torch.float64):
        raise ValueError("flat must hold the matrices' floats, contiguously")
    return (torch.empty_like(flat),)


_on_cpu = register(
    "orthogonalise(Tensor flat, int[] rows, int[] columns) -> Tensor",
    allocate=_allocate,
    reference=orthogonalise_reference,
    launch=lambda kernels, context, *arguments: kernels.orthogonalise(
        context, ITERATIONS, POLYNOMIAL, *arguments
    ),
)
