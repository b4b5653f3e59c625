"""The engine on a GPU: a Triton convolution with its activation, where that beats cuDNN."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast.engine import lowering
from csu_fast.engine.graph import ABSENT, Pair
from csu_fast.engine.plan import Signature
from csu_fast.engine.recording import Deferred, Recorder
from csu_fast.engine.rules import arithmetic
from csu_fast.engine.rules.common import pair

Win = tuple[str, int, int]  # the dtype's name, input channels and output channels

# By compute capability, what `python -m benchmarks.gpu convolutions` has found faster than cuDNN.
# No GPU has been measured, so every shape stays with cuDNN.
FASTER_THAN_CUDNN: dict[tuple[int, int], frozenset[Win]] = {}


def measured_wins(device: torch.device) -> Collection[Win]:
    if device.type != "cuda":
        return ()
    return FASTER_THAN_CUDNN.get(torch.cuda.get_device_capability(device), ())


class FusedConvolution(torch.autograd.Function):
    """The gradients stay with cuDNN."""

    @staticmethod
    def forward(
        ctx: Any, image: Tensor, weight: Tensor, bias: Tensor, padding: Pair, slope: float
    ) -> Tensor:
        from csu_fast.ops.triton.convolution import convolve

        result = convolve(image, weight, bias, padding, slope)
        ctx.save_for_backward(image, weight, result if slope != 1 else None)
        ctx.padding, ctx.slope = padding, slope
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        image, weight, result = ctx.saved_tensors
        if result is not None:
            gradient = torch.ops.aten.leaky_relu_backward(gradient, result, ctx.slope, True)
        geometry = (1, 1), ctx.padding, (1, 1), False, (0, 0), 1
        gradients = torch.ops.aten.convolution_backward(
            gradient, image, weight, [len(weight)], *geometry, ctx.needs_input_grad[:3]
        )
        return *gradients, None, None


class GpuEngine:
    def __init__(self, device: torch.device, wins: Collection[Win]) -> None:
        self.device, self._wins = device, wins
        activations = F.relu, torch.relu, Tensor.relu, F.leaky_relu
        self.rules = {torch.conv2d: self._conv2d} | {f: arithmetic.RULES[f] for f in activations}

    def plan(self, place: int, signature: Signature) -> "_GpuPlan":
        return _GpuPlan(signature)

    def _conv2d(
        self, recorder: Recorder, image: Any, weight: Any, bias: Any, *geometry: Any
    ) -> Any:
        if len(geometry) != 4 or type(image) not in (Tensor, Deferred):
            return None
        stride, padding, dilation, groups = map(pair, geometry)
        kind = self.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else image.dtype
        outputs, inputs, *kernel = weight.shape
        plain = kernel == [3, 3] and stride == dilation == groups == (1, 1) and min(padding) >= 0
        if not plain or (str(dtype), inputs, outputs) not in self._wins or image.ndim != 4:
            return None
        count, channels, height, width = image.shape
        shape = count, outputs, height + 2 * padding[0] - 2, width + 2 * padding[1] - 2
        if channels != inputs or min(shape) < 1 or not image.device == weight.device == self.device:
            return None
        positions = recorder.position(weight), recorder.position(bias)
        return recorder.record(
            lowering.convolution, shape, (image,), *positions, padding, dtype, dtype=dtype
        )


class _GpuPlan:
    def __init__(self, signature: Signature) -> None:
        self._calls, self._results = signature.calls, signature.results
        uses = Counter([*self._results, *(n for call in self._calls for n in call[2])])
        # The slopes of the convolutions that only their activation reads.
        self._slopes = {
            operands[0]: constants[1]
            for lower, _, operands, constants in self._calls
            if lower is lowering.step
            and uses[operands[0]] == 1
            and self._calls[operands[0]][0] is lowering.convolution
        }

    def describe(self) -> list[str]:
        return [
            f"3×3 convolution to {shape[1]}{', leaky relu' * (number in self._slopes)}, in Triton"
            for number, (lower, shape, _, _) in enumerate(self._calls)
            if lower is lowering.convolution
        ]

    def run(self, tensors: Sequence[Tensor], _: Any) -> list[Tensor]:
        values: dict[int, Tensor] = {}
        last_use = {n: number for number, call in enumerate(self._calls) for n in call[2]}
        for number, (lower, shape, operands, constants) in enumerate(self._calls):
            if lower is lowering.read:
                values[number] = tensors[constants[0]]
                continue
            (source,) = operands
            image = values[source]
            if last_use[source] == number and source not in self._results:
                del values[source]
            if lower is lowering.step:
                values[number] = (
                    image if source in self._slopes else F.leaky_relu(image, constants[1])
                )
                continue
            weight, bias, padding, dtype = constants
            biases = image.new_zeros(shape[1]) if bias == ABSENT else tensors[bias]
            arguments = (one.to(dtype) for one in (image, tensors[weight], biases))
            values[number] = FusedConvolution.apply(
                *arguments, padding, self._slopes.get(number, 1.0)
            )
        # A result that a later convolution saved is shared, so it cannot replace a deferred one.
        return [values[n].clone() if n in last_use else values[n] for n in self._results]
