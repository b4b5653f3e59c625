import copy
import gc
import weakref

import pytest
import torch
from torch import nn

from benchmarks.designs import DRUNet
from csu_fast.engine import accelerate
from csu_fast.networks import NETWORKS
from tests.engine.oracle import Lambda

MODULES = {
    "unet": lambda: NETWORKS["unet"](1, uncertainty=True, summed=True),
    "dncnn": lambda: NETWORKS["dncnn"](1, depth=3),
    "blind-spot": lambda: NETWORKS["blind-spot"](1),
    "rearranged weights": lambda: DRUNet(1, (4, 8)),
    "calls left to PyTorch": lambda: nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.PReLU(4), nn.GroupNorm(2, 4), nn.Dropout(), nn.Conv2d(4, 1, 3)
    ),
    "a view beside its base": lambda: Lambda(
        lambda x, conv: ((y := conv(x)), y[:, 1:], None), nn.Conv2d(1, 4, 3)
    ),
}


def counted(module):
    """A list that grows whenever the module's Python runs."""
    calls = []
    first = next(part for part in module.modules() if isinstance(part, nn.Conv2d))
    first.register_forward_hook(lambda *_: calls.append(1))
    return calls


def outcome(fast, image):
    torch.manual_seed(1)
    outputs = fast(image)
    tensors = [outputs] if torch.is_tensor(outputs) else [one for one in outputs if one is not None]
    loss = sum(one.square().sum() for one in tensors)
    learning = [one for one in fast.parameters() if one.requires_grad]
    return outputs, torch.autograd.grad(loss, learning), list(fast.buffers())


def assert_same(static, usual, image):
    torch.testing.assert_close(outcome(static, image), outcome(usual, image), rtol=0, atol=0)


def test_a_replay_follows_weights_into_another_layout():
    module, image = DRUNet(1, (4, 8)), torch.randn(2, 1, 16, 16)
    static = accelerate(module, static=True)
    expected = outcome(static, image)
    module.to(memory_format=torch.channels_last)
    torch.testing.assert_close(outcome(static, image), expected)


@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_a_replay_follows_new_inputs_and_weights(make):
    module = make()
    static, usual = accelerate(module, static=True), accelerate(copy.deepcopy(module))
    calls = counted(module)
    for number, side in enumerate([16, 16, 24, 16]):
        torch.manual_seed(number)
        for ours, theirs in zip(static.parameters(), usual.parameters(), strict=True):
            theirs.data.copy_(ours.data.normal_(0, 0.1))
        assert_same(static, usual, torch.randn(2, 1, side, side))
    assert len(calls) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda net: setattr(net[2], "weight", nn.Parameter(torch.ones(1, 4, 3, 3))),
        lambda net: setattr(net[2].weight, "data", torch.ones(1, 4, 1, 1)),
        lambda net: net[0].requires_grad_(False),
        lambda net: net[1].eval(),
    ],
)
def test_it_follows_changes_to_the_module(change):
    module = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 1, 3))
    static, usual = accelerate(module, static=True), accelerate(copy.deepcopy(module))
    image = torch.randn(2, 1, 12, 12)
    assert_same(static, usual, image)
    change(static)
    change(usual)
    assert_same(static, usual, image)


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x * 1)
    backward = staticmethod(lambda _, gradient: gradient * 2)


OUTSIDE = torch.ones(())


@pytest.mark.parametrize(
    "function",
    [
        lambda x, conv: conv(x) * x.max().item(),
        lambda x, conv: conv(x) if x.sum() > 0 else -conv(x),
        lambda x, conv: conv(x) * OUTSIDE,
        lambda x, conv: conv(torch.cat(x.aminmax(dim=1, keepdim=True))),
        lambda x, conv: Doubled.apply(conv(x).tanh()),
        lambda x, conv: conv(x) * torch.no_grad()(conv)(x),
    ],
)
def test_what_a_tape_cannot_hold_runs_its_python_every_time(function):
    module = Lambda(function, nn.Conv2d(1, 4, 3))
    static, usual = accelerate(module, static=True), accelerate(module)
    for mean in 1, -1, 2:
        assert_same(static, usual, torch.randn(1, 1, 8, 8) + mean)


def test_shapes_that_depend_on_the_data_are_an_error():
    module = Lambda(lambda x, conv: conv(x[x.mean((1, 2, 3)) > 0]), nn.Conv2d(1, 4, 3))
    static, images = accelerate(module, static=True), torch.ones(3, 1, 8, 8)
    static(images)
    images[0] = -1
    with pytest.raises(RuntimeError, match="not static"):
        static(images)


def test_a_tape_keeps_neither_its_module_nor_its_input_alive():
    static, image = accelerate(MODULES["unet"](), static=True), torch.ones(1, 1, 8, 8)
    static(image)
    alive = weakref.ref(image), weakref.ref(static)
    del image
    assert alive[0]() is None
    del static
    gc.collect()
    assert alive[1]() is None
