"""A run of recorded calls, compiled to a native forward and backward program."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from csu_fast.engine import passes
from csu_fast.engine.gradients import Backward
from csu_fast.engine.graph import Graph, Image, Layer, Shape
from csu_fast.engine.memory import Pool, allocate
from csu_fast.ops import backends

# The lowering, the result's shape, the numbers of the calls that made its images, and the rest.
Call = tuple[Callable[..., Image], Shape, tuple[int, ...], tuple[Any, ...]]


class Signature(NamedTuple):
    """A run of recorded calls."""

    calls: tuple[Call, ...]
    results: tuple[int, ...]  # the numbers of the calls whose results are wanted
    requires_grad: tuple[bool, ...]  # for each tensor


class Workspace:
    def __init__(self) -> None:
        self.passing, self.saved = Pool(exact=False), Pool(exact=True)


class Program:
    def __init__(self, layers: Sequence[Layer], kernels: ModuleType, threads: int) -> None:
        self.layers = passes.summed_on_read(passes.fused(layers))
        self.native = kernels.Program(self.layers, threads)
        self._weights = torch.from_numpy(allocate(self.native.kept_floats + 1))

    def run(self, space: Workspace, saved: Tensor | None, tensors: list[Tensor | None]) -> None:
        self.native.run(space.passing.lend(self.native.work_floats), saved, self._weights, tensors)


class Plan:
    def __init__(
        self, signature: Signature, kernels: ModuleType, threads: int, workspace: Workspace
    ) -> None:
        self.workspace = workspace
        graph, images = Graph(), list[Image]()
        for lower, shape, operands, constants in signature.calls:
            images.append(lower(graph, shape, *(images[n] for n in operands), *constants))
        inputs = len(signature.requires_grad)
        for position, number in enumerate(signature.results, inputs):
            graph.write(images[number], position)
        self.shapes = [signature.calls[number][1] for number in signature.results]
        layers = passes.without_unused(graph.layers)
        passes.trim_cropped_convolutions(layers)

        wanted = frozenset(at for at, required in enumerate(signature.requires_grad) if required)
        derived = Backward(layers, wanted, inputs + len(self.shapes))
        # For each result, the tensors that its gradient reaches.
        self.reaches = [derived.depends[inputs + number] for number in range(len(self.shapes))]
        backward = passes.recomputing(layers, passes.without_unused(derived.layers))
        made = {layer.output for layer in layers}
        for source in (source for layer in backward for source in layer.reads()):
            source.value.saved = source.value in made
        for layer in (*layers, *backward):
            learns = layer.kind == "convolution" and layer.tensors[0] in wanted
            layer.learning = learns or layer.kind == "weight_gradient"
        self.gradient_layouts: dict[int, tuple[torch.Size, tuple[int, ...]]] = {}
        self.weights = sorted({one.tensors[0] for one in backward if one.kind == "convolution"})
        self.forward = Program(layers, kernels, threads)
        self.backward = Program(backward, kernels, threads) if backward else None

    def describe(self) -> list[str]:
        layers = self.forward.layers
        return [
            passes.describe(one) for one in layers if one.steps or one.kind not in ("read", "write")
        ]

    def run(self, tensors: Sequence[Tensor], layouts: Sequence[torch.memory_format]) -> Any:
        if self.backward is None:
            return self.run_forward(tensors, layouts, None)
        if not self.gradient_layouts:
            reached = frozenset[int]().union(*self.reaches)
            self.gradient_layouts = {at: _dense_layout(tensors[at]) for at in sorted(reached)}
        return _Differentiable.apply(self, layouts, *tensors)

    def run_forward(
        self,
        tensors: Sequence[Tensor],
        layouts: Sequence[torch.memory_format],
        saved: Tensor | None,
    ) -> tuple[Tensor, ...]:
        results = tuple(
            torch.empty(shape, dtype=torch.float32, device="cpu", memory_format=layout)
            for shape, layout in zip(self.shapes, layouts, strict=True)
        )
        self.forward.run(self.workspace, saved, [*tensors, *results])
        return results


def _dense_layout(tensor: Tensor) -> tuple[torch.Size, tuple[int, ...]]:
    channels_last = tensor.ndim == 4 and tensor.stride(1) == 1
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return tensor.shape, torch.empty(tensor.shape, device="meta", memory_format=layout).stride()


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, layouts: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        saved = plan.workspace.saved.lend(plan.forward.native.saved_floats)
        results = plan.run_forward(tensors, layouts, saved)
        ctx.plan, ctx.count = plan, len(tensors)
        ctx.save_for_backward(saved, *[tensors[position] for position in plan.weights])
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(r for r, to in zip(results, plan.reaches, strict=True) if not to)
        )
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("the engine has no second derivative; call the plain module for it")
        plan: Plan = ctx.plan
        assert plan.backward is not None
        saved, *weights = ctx.saved_tensors
        tensors: list[Tensor | None] = [None] * (ctx.count + len(gradients))
        for position, weight in zip(plan.weights, weights, strict=True):
            tensors[position] = weight
        found: list[Tensor | None] = [None] * ctx.count
        for position, layout in plan.gradient_layouts.items():
            found[position] = saved.new_empty_strided(*layout)
        given = [
            saved.new_zeros(()).expand(shape) if gradient is None else gradient.resolve_neg()
            for gradient, shape in zip(gradients, plan.shapes, strict=True)
        ]
        plan.backward.run(plan.workspace, saved, tensors + found + given)
        if any(gradient is None for gradient in gradients):
            # As in PyTorch, what only feeds an unused result gets no gradient, not a zero one.
            used = (to for to, g in zip(plan.reaches, gradients, strict=True) if g is not None)
            reached = frozenset[int]().union(*used)
            found = [one if at in reached else None for at, one in enumerate(found)]
        return None, None, *found


class CpuEngine:
    """Keeps the latest few plans for each run of calls in a module's forward pass."""

    device = torch.device("cpu")
    SHAPES_KEPT = 4

    def __init__(self) -> None:
        self._workspace = Workspace()
        self._by_place: dict[int, dict[Any, Plan]] = {}

    def plan(self, place: int, signature: Signature) -> Plan:
        recent, kernels = self._by_place.setdefault(place, {}), backends.kernels_for(self.device)
        assert kernels is not None
        key = signature, kernels, torch.get_num_threads()
        plan = recent.pop(key, None)
        if plan is None:
            for oldest in list(recent)[: 1 - self.SHAPES_KEPT]:
                recent.pop(oldest, None)
            plan = Plan(*key, self._workspace)
        recent[key] = plan
        return plan
