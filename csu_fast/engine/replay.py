"""Running a static module's calls again without its Python, which can be half of a small call."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

geometry = operator.attrgetter("shape", "dtype", "is_cpu", "requires_grad")
_is_training = operator.attrgetter("training")


def modes() -> tuple[bool, bool]:
    return torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")


def tensors_in(item: Any) -> Iterator[Tensor]:
    if isinstance(item, Tensor):
        yield item
    elif isinstance(item, list | tuple):
        for part in item:
            yield from tensors_in(part)


class _Place(int):
    """Stands for a tensor, by its number on a tape."""


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: list[tuple[_Place, torch.Size]]
    finished: list[_Place]  # the tensors that no later call needs


class Tape:
    """The calls that one forward pass made, on the engine and on PyTorch.

    It is `whole` while they alone lead from the module's state and its input to its outputs.
    """

    def __init__(self, module: nn.Module, image: Tensor) -> None:
        self.whole = True
        self._modes = modes()
        # Not the module itself, which its tapes would keep alive.
        self._parts = [part for part in module.modules() if part is not module]
        self._training = list(map(_is_training, self._parts))
        # Where the parameters and buffers are kept, since they may be replaced between calls.
        self._entries = [
            (table, name)
            for part in module.modules()
            for table in (part._parameters, part._buffers)
            for name, tensor in table.items()
            if tensor is not None
        ]
        state = self._current()
        self._geometries = list(map(geometry, state))
        self._calls: list[_Call] = []
        self._places: dict[int, _Place] = {}
        self._held: list[Tensor] = []  # so that no id comes twice
        for tensor in image, *state:
            self._place_for(tensor)

    def note(self, function: Callable[..., Any], args: Any, kwargs: Any, result: Any) -> None:
        made = list(tensors_in(result))
        # Python may have acted on a value that it read, or a custom gradient may lie around this.
        if (not made and result is not None) or modes() != self._modes:
            self.whole = False
        args, kwargs = self._marked(args), {k: self._marked(v) for k, v in kwargs.items()}
        results = [(self._place_for(tensor), tensor.shape) for tensor in made]
        self._calls.append(_Call(function, args, kwargs, results, []))

    def finish(self, outputs: Any) -> None:
        leaves, self._structure = pytree.tree_flatten(outputs)
        self.whole &= all(one is None or isinstance(one, Tensor) for one in leaves)
        self._outputs = self._marked(leaves)
        needed = set(self._outputs) if self.whole else set()
        for call in reversed(self._calls):
            used = pytree.tree_leaves([call.args, call.kwargs, [at for at, _ in call.results]])
            call.finished.extend({at for at in used if type(at) is _Place} - needed)
            needed.update(call.finished)
        self._count = len(self._held)
        self._held, self._places = [], {}

    def _place_for(self, tensor: Tensor) -> _Place:
        place = self._places[id(tensor)] = _Place(len(self._held))
        self._held.append(tensor)
        return place

    def _marked(self, item: Any) -> Any:
        if type(item) in (list, tuple):
            return type(item)(map(self._marked, item))
        if isinstance(item, Tensor):
            self.whole &= id(item) in self._places
            return self._places.get(id(item))
        hidden = [item.start, item.stop, item.step] if isinstance(item, slice) else item
        self.whole &= not list(tensors_in(hidden))
        return item

    def state(self) -> list[Tensor] | None:
        """The module's tensors now, or None if it has changed in a way that no tape can follow."""
        tensors = self._current()
        same = (
            list(map(geometry, tensors)) == self._geometries
            and list(map(_is_training, self._parts)) == self._training
        )
        return tensors if same else None

    def _current(self) -> list[Tensor]:
        return [one for table, name in self._entries if (one := table.get(name)) is not None]

    def play(self, image: Tensor, state: list[Tensor]) -> Any:
        values: list[Tensor | None] = [image, *state]
        values += [None] * (self._count - len(values))
        filled = functools.partial(_filled, values)
        for function, args, kwargs, results, finished in self._calls:
            made = function(*filled(args), **{k: filled(v) for k, v in kwargs.items()})
            for (place, expected), tensor in zip(results, tensors_in(made), strict=True):
                # The engine's plans would read past the end of a smaller tensor.
                if tensor.shape != expected:
                    raise RuntimeError("the module is not static: its shapes depend on its data")
                values[place] = tensor
            for place in finished:
                values[place] = None
        return self._structure.unflatten(filled(self._outputs))


def _filled(values: list[Tensor | None], item: Any) -> Any:
    if type(item) in (list, tuple):
        parts = [values[one] if type(one) is _Place else _filled(values, one) for one in item]
        return parts if type(item) is list else tuple(parts)
    return values[item] if type(item) is _Place else item
