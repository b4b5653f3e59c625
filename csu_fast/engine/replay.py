"""Running a module's plan again without its Python, which is a tenth of a small network's step."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from csu_fast.engine.plan import Plan


class Run(NamedTuple):
    """A plan as the recorder ran it."""

    plan: Plan
    tensors: Sequence[Tensor]
    layouts: Sequence[torch.memory_format]
    results: Sequence[Tensor]


class Replay(NamedTuple):
    """Of a module that takes one image and gives a tuple of images or None."""

    plan: Plan
    tensors: list[Tensor | None]  # None for the input
    layouts: Sequence[torch.memory_format]
    outputs: list[int | None]  # among the plan's results

    @classmethod
    def of(cls, run: Run, module: nn.Module, image: Tensor, outputs: Any) -> "Replay | None":
        """None unless the run is all that lies between the module's state and its outputs."""
        own = {
            id(tensor) for tensor in itertools.chain([image], module.parameters(), module.buffers())
        }
        places: dict[int, int | None] = {id(one): at for at, one in enumerate(run.results)}
        places[id(None)] = None
        if not {*map(id, run.tensors)} <= own or not {*map(id, outputs)} <= places.keys():
            return None
        tensors = [None if tensor is image else tensor for tensor in run.tensors]
        return cls(run.plan, tensors, run.layouts, [places[id(one)] for one in outputs])

    def __call__(self, image: Tensor) -> tuple[Tensor | None, ...]:
        results = self.plan.run(
            [image if one is None else one for one in self.tensors], self.layouts
        )
        return tuple(None if at is None else results[at] for at in self.outputs)
