"""Muon (Jordan et al. 2024) for the hidden convolutions, and Adam for the rest."""

import torch
from torch import Tensor, nn

_MUON_RATE, _ADAM_RATE = 0.012, 0.003
_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.99
_WEIGHT_DECAY = 0.02
_SPIKE = 4.0  # a gradient is clipped to this many times the recent norm


class Optimiser:
    """Keeps its state in a few flat tensors. These networks take milliseconds a step, so
    torch.optim.Muon's dozens of small calls a layer would be a large part of it.
    """

    def __init__(self, network: nn.Module) -> None:
        def is_hidden(parameter: Tensor) -> bool:
            return parameter.ndim == 4 and min(parameter.shape[:2]) >= 16

        self.hidden = [p for p in network.parameters() if is_hidden(p)]
        self.others = [p for p in network.parameters() if not is_hidden(p)]
        self.parameters = self.hidden + self.others
        self.hidden_size = sum(p.numel() for p in self.hidden)
        other_size = sum(p.numel() for p in self.others)
        zeros = self.parameters[0].new_zeros
        self.state = {
            "momentum": zeros(self.hidden_size + other_size),
            "square": zeros(other_size),
            "norm": zeros(()),
        }

    def step(self, loss: Tensor, number: int, rate: float) -> None:
        """Step `number`, counted from 1, at `rate` times the peak learning rates."""
        gradients = torch.autograd.grad(loss, self.parameters)
        with torch.no_grad():
            gradient = self._clipped(torch.cat([g.reshape(-1) for g in gradients]))
            momentum = self.state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
            split = self.hidden_size

            nesterov = gradient[:split].lerp(momentum[:split], _MOMENTUM)
            updates = orthogonalise([u.flatten(1) for u in _shaped_like(nesterov, self.hidden)])
            for parameter, update in zip(self.hidden, updates, strict=True):
                parameter.mul_(1 - rate * _MUON_RATE * _WEIGHT_DECAY)
                parameter.sub_(update.view(parameter.shape), alpha=rate * _MUON_RATE)

            square = self.state["square"].lerp_(gradient[split:].square(), 1 - _SQUARE_MOMENTUM)
            spread = (square / (1 - _SQUARE_MOMENTUM**number)).sqrt_().add_(1e-10)
            size = rate * _ADAM_RATE / (1 - _MOMENTUM**number)
            updates = _shaped_like(momentum[split:] / spread, self.others)
            for parameter, update in zip(self.others, updates, strict=True):
                parameter.sub_(update, alpha=size)

    def _clipped(self, gradient: Tensor) -> Tensor:
        """One hot pixel would otherwise steer the momentum for dozens of steps."""
        norm, recent = gradient.norm(), self.state["norm"]
        recent.copy_(recent.where(recent > 0, norm))
        allowed = norm.minimum(_SPIKE * recent)
        recent.lerp_(allowed, 0.05)
        return gradient.mul_(allowed / norm.clamp_min(1e-30))


def _shaped_like(flat: Tensor, parameters: list[nn.Parameter]) -> list[Tensor]:
    parts = flat.split([p.numel() for p in parameters])
    return [part.view(p.shape) for part, p in zip(parts, parameters, strict=True)]


def orthogonalise(matrices: list[Tensor]) -> list[Tensor]:
    """Brings the singular values of each matrix near 1, by five Newton-Schulz iterations.

    An iteration multiplies X by a polynomial in X·Xᵀ, so it can run on those small Gram matrices
    alone. Padded to one size, all layers share each product.
    """
    side = max(len(matrix) for matrix in matrices)
    gram = matrices[0].new_zeros(len(matrices), side, side)
    for padded, matrix in zip(gram, matrices, strict=True):
        padded[: len(matrix), : len(matrix)] = matrix @ matrix.T
    squared_norm = gram.diagonal(dim1=1, dim2=2).sum(1).clamp_min(1e-30)[:, None, None]
    gram /= squared_norm
    identity = torch.eye(side, device=gram.device)
    product = identity * squared_norm.rsqrt()
    for remaining in reversed(range(5)):
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315).add_(
            identity, alpha=3.4445
        )
        product = factor @ product
        if remaining:
            gram = factor @ gram @ factor
    return [p[: len(m), : len(m)] @ m for p, m in zip(product, matrices, strict=True)]
