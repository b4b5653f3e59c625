"""`csu_fast.accelerate`."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from csu_fast.engine.gpu import GpuEngine, measured_wins
from csu_fast.engine.plan import CpuEngine
from csu_fast.engine.recording import Engine, Recorder, this_thread
from csu_fast.engine.replay import Tape, geometry, modes
from csu_fast.engine.rules import CONVOLUTION_RULES, RULES
from csu_fast.ops import backends

Module = TypeVar("Module", bound=nn.Module)
PRECISIONS = "float32", "mixed"


def accelerate(module: Module, *, precision: str = "float32", static: bool = False) -> Module:
    """The same module on the convolution engine, for training and prediction.

    The result is an instance of the module's own class and shares all its state: parameters,
    buffers, hooks and attributes. `module` itself keeps running on PyTorch. After a call,
    ``print(fast.explain())`` shows what was fused and what was left to PyTorch.

    Args:
        precision: "mixed" lets convolutions make their products in 16 bits, or on larger tiles.
        static: a promise that the module's torch calls depend only on its input's shape and on
            its modes. Its Python, and its parts' hooks, may then run just once for each of those.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    if precision not in PRECISIONS:
        raise ValueError(f"precision must be {' or '.join(PRECISIONS)}, not {precision!r}")
    if isinstance(module, torch.jit.ScriptModule):
        return module
    plain: Any = module._plain_class if isinstance(module, Accelerated) else type(module)
    kind = _accelerated_class(plain, precision, static)
    return module if type(module) is kind else _sharing_state(kind, module)


def _sharing_state(kind: Any, module: Any) -> Any:
    """An instance of `kind` whose attributes are the very ones of `module`."""
    twin = object.__new__(kind)
    object.__setattr__(twin, "__dict__", module.__dict__)
    return twin


class Accelerated:
    """What `accelerate` mixes into a module's class."""

    _plain_class: Any
    _engine_options: dict[str, Any]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        forward = functools.partial(self._plain_class.forward, self, *args, **kwargs)
        if _being_traced() or this_thread.recording:
            return forward()
        tensors = [one for one in (*args, *kwargs.values()) if isinstance(one, Tensor)]
        runner = self._runner()
        if runner.static and len(args) == len(tensors) == 1 and not kwargs and args[0].is_cpu:
            return runner.replay(self, forward, args[0])
        return runner.run(self, forward, tensors)

    def explain(self) -> str:
        """What the latest call ran on the engine, and what on PyTorch, in order."""
        lines = []
        for entry in self._runner().history:
            if callable(entry):
                lines.append(f"torch:  {getattr(entry, '__name__', entry)}")
            else:
                lines += [f"engine: {line}" for line in entry.describe()]
        return "\n".join(lines) or "Nothing has run on the engine."

    def _runner(self) -> "_Runner":
        # Kept outside the instance, whose attributes are the plain module's.
        if (runner := _RUNNERS.get(self)) is None:
            runner = _RUNNERS[self] = _Runner(**self._engine_options)
        return runner

    def __reduce_ex__(self, _: Any) -> Any:
        again = functools.partial(accelerate, **self._engine_options)
        return again, (_sharing_state(self._plain_class, self),)


@functools.cache
def _accelerated_class(plain: Any, precision: str, static: bool) -> Any:
    added = {"_plain_class": plain, "_engine_options": {"precision": precision, "static": static}}
    return type(plain)(plain.__name__, (Accelerated, plain), added)


def _being_traced() -> bool:
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


class _Runner:
    def __init__(self, precision: str, static: bool) -> None:
        self.mixed, self.static = precision == "mixed", static
        self.cpu = CpuEngine()
        self.history: list[Any] = []
        self.at_once = False
        self.modes_seen: set[tuple[bool, bool]] = set()
        self.tapes: dict[Any, tuple[Tape, list[Any]]] = {}  # each with its history

    def replay(self, module: Any, forward: Callable[[], Any], image: Tensor) -> Any:
        key = (
            (geometry(image), image.stride(), module.training, modes()),
            (torch.get_num_threads(), backends.backend_for(image.device)),
        )
        if key in self.tapes:
            tape, history = self.tapes[key]
            if not tape.whole:
                return self.run(module, forward, [image])
            if (state := tape.state()) is not None:
                self.history = history
                return tape.play(image, state)
        tape = Tape(module, image)
        outputs = self.run(module, forward, [image], tape)
        tape.whole &= bool(self.history) and not self.at_once
        tape.finish(outputs)
        for oldest in list(self.tapes)[: 1 - CpuEngine.SHAPES_KEPT]:
            del self.tapes[oldest]
        self.tapes[key] = tape, self.history
        return outputs

    def run(
        self,
        module: Any,
        forward: Callable[[], Any],
        inputs: list[Tensor],
        tape: Tape | None = None,
    ) -> Any:
        device = next((one.device for one in inputs if not one.is_cpu), self.cpu.device)
        engine: Engine
        if wins := measured_wins(device):
            engine = GpuEngine(device, wins)
        elif device.type == "cpu" and backends.kernels_for(device):
            engine = self.cpu
        else:
            self.history = []
            return forward()
        mode = module.training, torch.is_grad_enabled()
        undo = None if mode in self.modes_seen else _snapshot(module)
        self.modes_seen.add(mode)
        versions = _versions(inputs)
        try:
            return self._record(engine, forward, inputs, tape)
        except RuntimeError as error:
            if self.at_once or not this_thread.escaped:
                raise
            # From here on each convolution runs as it is called. This call starts again.
            self.at_once = True
            if _versions(inputs) != versions:
                message = "the module changed its input before it had to start again; call it anew"
                raise RuntimeError(message) from error
        if undo is not None:
            undo()
        return self._record(engine, forward, inputs, tape)

    def _record(
        self, engine: Engine, forward: Callable[[], Any], inputs: list[Tensor], tape: Tape | None
    ) -> Any:
        cpu_rules = CONVOLUTION_RULES if self.at_once else RULES
        rules = engine.rules if isinstance(engine, GpuEngine) else cpu_rules
        recorder = Recorder(rules, engine, self.at_once, self.mixed, tape)
        this_thread.recording, this_thread.escaped = True, False
        try:
            with recorder:
                result = forward()
        finally:
            this_thread.recording = False
        planar = all(one.is_contiguous() for one in inputs)
        recorder.flush(torch.contiguous_format if planar else torch.channels_last)
        self.history = recorder.history
        if planar and (engine is not self.cpu or any(map(callable, recorder.history))):
            return pytree.tree_map_only(Tensor, functools.partial(recorder.call, _planar), result)
        return result


_RUNNERS = weakref.WeakKeyDictionary[Accelerated, _Runner]()


def _planar(tensor: Tensor) -> Tensor:
    """PyTorch passes on the engine's layout, which a caller's `view` would not expect."""
    interleaved = tensor.ndim == 4 and tensor.is_contiguous(memory_format=torch.channels_last)
    return tensor.contiguous() if interleaved else tensor


def _versions(tensors: list[Tensor]) -> list[int]:
    return [tensor._version for tensor in tensors if not tensor.is_inference()]


def _snapshot(module: nn.Module) -> Callable[[], None]:
    """A function that puts back the buffers and the random numbers."""
    random = torch.get_rng_state()
    buffers = [(b, b.clone()) for b in module.buffers() if not nn.parameter.is_lazy(b)]

    def undo() -> None:
        torch.set_rng_state(random)
        for buffer, earlier in buffers:
            buffer.data.copy_(earlier)

    return undo
