"""Muon (Jordan et al. 2024) for the hidden convolutions and Adam for the rest, or Adam for all."""

import math

import torch
from torch import Tensor, nn

from csu_fast import team
from csu_fast.ops.orthogonalise import orthogonalise

_MUON_RATE, _MUON_DECAY = 0.012, 0.02
_ADAM_RATE = 0.003  # beside Muon; other learning rates scale both
_ADAM_ALONE_RATE = 0.001
_MOMENTUM = 0.9
_SPIKE = 4.0  # beside Muon, a gradient is clipped to this many times the recent norm
_STEPS_TO_DOUBLE_THE_LOSS_SCALE = 1000


class Optimiser:
    """Moves the parameters into one flat tensor, so that a step is a few large calls and reads
    nothing back to the host. torch.optim.Muon's dozens of small calls a layer would take as long
    as the networks' own step.

    Args:
        scales_loss: guard float16 gradients against underflow, and skip steps that overflow.
    """

    def __init__(
        self,
        network: nn.Module,
        kind: str = "muon",
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        scales_loss: bool = False,
    ) -> None:
        self.uses_muon, self.scales_loss = kind == "muon", scales_loss

        def is_hidden(parameter: Tensor) -> bool:
            return self.uses_muon and parameter.ndim == 4 and min(parameter.shape[:2]) >= 16

        self.parameters = sorted(network.parameters(), key=is_hidden, reverse=True)
        self.hidden_rows = [len(p) for p in self.parameters if is_hidden(p)]
        self.hidden_columns = [p[0].numel() for p in self.parameters if is_hidden(p)]
        self.sizes = [p.numel() for p in self.parameters]
        self.split = sum(self.sizes[: len(self.hidden_rows)])
        zeros = self.parameters[0].new_zeros
        self.weights, self.gradient = zeros(sum(self.sizes)), zeros(sum(self.sizes))
        self.gradients = self._shaped(self.gradient)
        for parameter, place in zip(self.parameters, self._shaped(self.weights), strict=True):
            parameter.data = place.copy_(parameter.data)

        self.adam_rate = learning_rate or (_ADAM_RATE if self.uses_muon else _ADAM_ALONE_RATE)
        self.muon_rate = _MUON_RATE / _ADAM_RATE * self.adam_rate
        self.decay = _MUON_DECAY * self.uses_muon if weight_decay is None else weight_decay
        self.square_momentum = 0.99 if self.uses_muon else 0.999
        self.state = {
            "momentum": zeros(sum(self.sizes)),
            "square": zeros(sum(self.sizes) - self.split),
            "norm": zeros(()),
            "steps": zeros(()),
            "loss_scale": zeros(()) + 2**12,
        }

    def _shaped(self, flat: Tensor) -> list[Tensor]:
        """Views with the parameters' own layouts."""
        parts = zip(flat.split(self.sizes), self.parameters, strict=True)
        return [part.as_strided(p.shape, p.stride()) for part, p in parts]

    def step(self, loss: Tensor, rate: Tensor) -> None:
        """One step, at `rate` times the peak learning rate."""
        state, split, gradient = self.state, self.split, self.gradient
        scaled = loss * state["loss_scale"] if self.scales_loss else loss
        found = torch.autograd.grad(scaled, self.parameters, materialize_grads=True)
        with torch.no_grad():
            torch._foreach_copy_(self.gradients, list(found))
            team.average_(gradient)
            if self.scales_loss:
                rate = rate * self._unscale()
            if self.uses_muon:
                self._clip()
            else:
                gradient.add_(self.weights, alpha=self.decay)
            momentum, steps = (
                state["momentum"].lerp_(gradient, 1 - _MOMENTUM),
                state["steps"].add_(1),
            )

            square = state["square"].lerp_(gradient[split:].square(), 1 - self.square_momentum)
            spread = (square / _warmed_up(self.square_momentum, steps)).sqrt_().add_(1e-10)
            size = rate * self.adam_rate / _warmed_up(_MOMENTUM, steps)
            self.weights[split:].addcmul_(momentum[split:] / spread, size, value=-1)
            if split:
                nesterov = gradient[:split].lerp_(momentum[:split], _MOMENTUM)
                update = orthogonalise(nesterov, self.hidden_rows, self.hidden_columns)
                update.add_(self.weights[:split], alpha=self.decay)
                self.weights[:split].addcmul_(update, rate, value=-self.muon_rate)

    def _unscale(self) -> Tensor:
        """Returns whether the gradient is finite. If not, it becomes zero."""
        scale, finite = self.state["loss_scale"], self.gradient.isfinite().all()
        self.gradient.copy_((self.gradient / scale).where(finite, 0))
        scale.mul_(torch.where(finite, 2 ** (1 / _STEPS_TO_DOUBLE_THE_LOSS_SCALE), 0.5))
        return finite

    def _clip(self) -> None:
        """One hot pixel would otherwise steer the momentum for dozens of steps."""
        norm, recent = self.gradient.norm(), self.state["norm"]
        recent.copy_(recent.where(recent > 0, norm))
        allowed = norm.minimum(_SPIKE * recent)
        recent.lerp_(allowed, 0.05)
        self.gradient.mul_(allowed / norm.clamp_min(1e-30))


def _warmed_up(momentum: float, steps: Tensor) -> Tensor:
    """1 − momentum ** steps, without putting the base on the device, which a capture forbids."""
    return -(steps * math.log(momentum)).expm1()
