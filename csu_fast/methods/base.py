"""What a method is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Batch:
    """Normalised patches, (N, C, H, W). All are tensors, so a CUDA graph can replay a step."""

    noisy: Tensor
    mask: Tensor  # one channel: 1 at real pixels, 0 at padding and gaps
    seed: Tensor  # for this batch's random draws
    progress: Tensor  # the share of the stage that is done
    target: Any = None  # the other image of a pair, or the teacher's result
    scale: Any = None  # the noise's standard deviation
    noise: Any = None  # a fresh draw of noise of variance 1, correlated as the data's is
    error: Any = None  # the variance of the error in the teacher's result
    context: Any = None  # the neighbouring planes

    def with_context(self, images: Tensor) -> Tensor:
        return (
            images if self.context is None else torch.cat([images, self.context[: len(images)]], 1)
        )


def single_pass(network: nn.Module, noisy: Tensor) -> Tensor:
    return network(noisy)[0]


@dataclass(frozen=True)
class Method:
    loss: Callable[..., Tensor]  # of a network, a batch, and `settings` by name
    settings: tuple[str, ...] = ()
    readout: Callable[[Any, Tensor], Tensor] = single_pass  # how the trained network denoises
    needs: str | None = None  # a batch's "target" or "scale"
    network: str | None = None  # if only one will do
    network_options: dict[str, Any] = field(default_factory=dict)  # used where a network has them
    patch: int = 64
    donors: int = 0  # further patches after a batch's own, which the loss may take noise from
    has_direction: bool = False  # if so, patches are never transposed
    noisy_target: bool = False  # whether pairs made from clean images get noise on both sides
    shrinks_by: int = 1  # the network's input is this much smaller than a patch
    grid: int = 1  # the readout's result repeats with this period, and reaches 1 further if over 1
