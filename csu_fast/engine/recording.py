"""Puts off the torch calls that the engine knows, until something needs a result.

The module's own Python runs on every call, so its hooks, branches and side effects stay as they
are. A deferred tensor that is still referenced when the calls run turns into the real result.
"""

import operator
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from csu_fast.engine import lowering
from csu_fast.engine.graph import ABSENT, Shape
from csu_fast.engine.plan import Call, Signature
from csu_fast.engine.replay import Tape, tensors_in

Rule = Callable[..., Any]  # takes the recorder and a torch call's arguments; None declines
THIN = 8  # channels

_METADATA = {
    *(getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point),
}


class Engine(Protocol):
    device: torch.device

    def plan(self, place: int, signature: Signature) -> Any:
        """For the `place`th run of calls: an object with the `run` and `describe` of a `Plan`."""


class _ThreadState(threading.local):
    recording = False
    escaped = False  # TorchScript turns `Escaped` into an error of its own


this_thread = _ThreadState()


class Escaped(RuntimeError):
    """A deferred tensor reached code that the recorder cannot see: a custom autograd function,
    TorchScript or a C++ extension.
    """

    def __init__(self) -> None:
        super().__init__("this tensor comes from a call of an accelerated module that failed")
        this_thread.escaped = True


class Deferred(Tensor):
    number: int  # of the call that makes it
    sizes: Shape
    # A view is made again from its real base, so that the two share memory as they should.
    view_of: tuple[Tensor, Any] | None = None
    aliased = False
    wants_contiguous = False

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        raise Escaped


def is_plain(tensor: Any) -> bool:
    """Whether the native code can read it."""
    return (
        type(tensor) in (Tensor, nn.Parameter)
        and tensor.dtype is torch.float32
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not tensor.is_neg()
    )


def image_shape(tensor: Any) -> Shape | None:
    """The shape of a batch of images that the engine can take, or else None."""
    if type(tensor) is Deferred:
        return tensor.sizes
    if is_plain(tensor) and tensor.ndim == 4 and tensor.numel():
        return tuple(tensor.shape)
    return None


class Recorder(TorchFunctionMode):
    """Records calls by `rules`, and runs them on the plans of `engine`.

    With `at_once`, each recorded call runs before it returns, so that nothing can escape.
    With `mixed`, convolutions may make 16-bit products, as they may under autocast.
    """

    def __init__(
        self,
        rules: Mapping[Any, Rule],
        engine: Engine,
        at_once: bool,
        mixed: bool,
        tape: Tape | None,
    ) -> None:
        super().__init__()
        self._rules, self._engine, self._at_once = rules, engine, at_once
        self._hooks, self.mixed = _saving_hooks(), mixed
        self._place, self._tape = 0, tape
        self.history: list[Any] = []  # the plans run, and the torch functions between them
        self._clear()

    def _clear(self) -> None:
        self._calls: list[Call] = []
        self._tensors: list[Tensor] = []
        self._read: dict[int, int] = {}  # the call that reads a real image, by its id
        self._pending: list[weakref.ref[Deferred]] = []
        self._storages: list[int] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _METADATA:
            return func(*args, **kwargs)
        # Gradient checkpointing replays its part without the recorder, and counts what is saved.
        if (rule := self._rules.get(func)) and _saving_hooks() == self._hooks:
            try:
                result = rule(self, *args, **kwargs)
            except TypeError as error:
                if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                    raise
                result = None  # a form of the call that the rule does not take, such as out=
            if result is not None:
                if self._at_once:
                    self.flush()
                return result
        if self._calls and self._interferes([*args, *kwargs.values()]):
            self.flush()
        self.history.append(func)
        try:
            return self.call(func, *args, **kwargs)
        except RuntimeError:
            if func not in (Tensor.view, Tensor.view_as):
                raise
            # The module may count on a layout that the engine's results do not have.
            return self.call(func, self.call(Tensor.contiguous, args[0]), *args[1:], **kwargs)

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Makes a call on real tensors, where a tape can note it."""
        result = function(*args, **kwargs)
        if self._tape is not None:
            self._tape.note(function, args, kwargs, result)
        return result

    def _interferes(self, arguments: list[Any]) -> bool:
        """Whether a call must wait for the recorded ones. One with no tensor may change a mode."""
        tensors = list(tensors_in(arguments))
        if not tensors or any(type(tensor) not in (Tensor, nn.Parameter) for tensor in tensors):
            return True
        self._storages += map(_storage, self._tensors[len(self._storages) :])
        return any(t.layout is torch.strided and _storage(t) in self._storages for t in tensors)

    def position(
        self, tensor: Tensor | None, rearrange: Callable[[Tensor], Tensor] | None = None
    ) -> int:
        """Where the run will find a weight. Each use has its own, and so its own gradient."""
        if tensor is None:
            return ABSENT
        self._tensors.append(tensor if rearrange is None else self.call(rearrange, tensor))
        return len(self._tensors) - 1

    def record(
        self,
        lower: Callable[..., Any],
        shape: Shape,
        images: Iterable[Tensor],
        *constants: Any,
        into: Any = None,
        dtype: torch.dtype = torch.float32,
    ) -> Deferred:
        """Notes a call and returns its result, which is `into` for a call that works in place."""
        if not self._calls:
            self._with_grad = torch.is_grad_enabled()
        elif self._with_grad != torch.is_grad_enabled():
            raise Escaped
        operands = tuple([x.number if type(x) is Deferred else self._reading(x) for x in images])
        if into is None:
            into = Tensor._make_wrapper_subclass(
                Deferred, shape, dtype=dtype, device=self._engine.device
            )
            into.sizes = shape
            self._pending.append(weakref.ref(into))
        into.number = len(self._calls)
        self._calls.append((lower, shape, operands, constants))
        return into

    def _reading(self, image: Tensor) -> int:
        # A thin image is read again, since keeping it would take a whole vector a pixel.
        if id(image) not in self._read or image.shape[1] < THIN:
            self._read[id(image)] = len(self._calls)
            self._calls.append((lowering.read, tuple(image.shape), (), (self.position(image),)))  # type: ignore[arg-type]
        return self._read[id(image)]

    def flush(self, wide_layout: torch.memory_format = torch.channels_last) -> None:
        """Runs the recorded calls. Results with many channels take `wide_layout`."""
        if not self._calls:
            return
        calls, tensors = tuple(self._calls), self._tensors
        alive = [one for reference in self._pending if (one := reference()) is not None]
        self._clear()
        if self._with_grad != torch.is_grad_enabled():
            raise Escaped
        results = [one for one in alive if one.view_of is None]
        views = [(one, one.view_of) for one in alive if one.view_of is not None]
        signature = Signature(
            calls,
            tuple(one.number for one in results),
            tuple([self._with_grad and tensor.requires_grad for tensor in tensors]),
        )
        plan = self._engine.plan(self._place, signature)
        self._place += 1
        self.history.append(plan)
        layouts = [_layout(one, wide_layout) for one in results]
        for one, value in zip(results, plan.run(tensors, layouts), strict=True):
            self._become(one, value)
        if self._tape is not None:
            self._tape.note(plan.run, (tensors, layouts), {}, results)
        for one, view_of in views:
            self._become(one, operator.getitem(*view_of))
            if self._tape is not None:
                self._tape.note(operator.getitem, view_of, {}, one)

    @staticmethod
    def _become(deferred: Deferred, value: Tensor) -> None:
        try:
            torch.utils.swap_tensors(deferred, value)
        except RuntimeError as error:
            raise Escaped from error


def _layout(result: Deferred, if_wide: torch.memory_format) -> torch.memory_format:
    _, channels, height, width = result.sizes
    # PyTorch's BatchNorm has a wrong gradient for a channels-last row or column, once transposed.
    planar = result.wants_contiguous or channels < THIN or 1 in (height, width)
    return torch.contiguous_format if planar else if_wide


def _saving_hooks() -> Any:
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
