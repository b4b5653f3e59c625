"""The accelerated module behaves as the module does, whatever its Python gets up to."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from benchmarks.designs import dncnn
from csu_fast import accelerate, denoise, ops
from tests.engine.oracle import Lambda, assert_matches_float64, left_to_torch


@pytest.fixture
def module():
    return dncnn(depth=4, width=20).eval()


@pytest.fixture
def image():
    return torch.randn(2, 1, 14, 18)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def test_it_shares_the_modules_state(module):
    fast = accelerate(module)
    assert isinstance(fast, type(module))
    assert list(fast.state_dict()) == list(module.state_dict())
    assert all(a is b for a, b in zip(fast.parameters(), module.parameters(), strict=True))
    fast.train()
    assert module.training
    assert accelerate(fast) is fast


@pytest.mark.parametrize(
    "update",
    [
        lambda m: m[0].weight.data.mul_(2),
        lambda m: m[2][0].weight.data[-1, -1, -1, -1:].add_(1),
        lambda m: m[0].bias.detach().numpy().fill(1),
        lambda m: m[2][1].running_var.data.mul_(3),
        lambda m: setattr(m[0].weight, "data", m[0].weight.data.mT),
        lambda m: setattr(m[0], "weight", nn.Parameter(torch.randn(20, 1, 3, 3))),
        lambda m: m.load_state_dict(dncnn(depth=4, width=20).state_dict()),
        lambda m: m.add_module("1", nn.Tanh()),
        lambda m: m.train(),
    ],
)
@torch.no_grad()
def test_it_sees_later_changes(module, image, update):
    nn.init.ones_(module[2][1].bias)
    fast = accelerate(module)
    before = fast(image)
    update(module)
    assert not torch.allclose(module(image), before)
    assert_close(fast(image), module(image))


def test_it_says_what_it_fused(image):
    fast = accelerate(nn.Sequential(dncnn(depth=3, width=20).eval(), nn.Tanh()))
    with torch.no_grad():
        fast(image)
    assert [line for line in fast.explain().splitlines() if "batch norm" not in line] == [
        "engine: 3×3 convolution, 1 → 20, leaky relu at 14×18",
        "engine: 3×3 convolution, 20 → 20, scale and shift, leaky relu at 14×18",
        "engine: 3×3 convolution, 20 → 1 at 14×18",
        "engine: read, add at 14×18",
        "torch:  tanh",
    ]


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x

    @staticmethod
    def backward(_, gradient):
        return -gradient


class Cubed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0]  # not the derivative, so that skipping it shows


def write_through_a_view(x):
    x[:, :4].mul_(2)
    return x


def write_under_a_view(x):
    part = x[:, 2:]
    x += 1
    return F.pad(part, (0, 0, 0, 0, 1, 1))


def partly_without_grad(x):
    with torch.no_grad():
        scale = (x * 2).sigmoid()
    return x * scale


def overwrite_after_reading(x):
    level = torch.ones_like(x)
    product = x.relu() + level
    level.zero_()
    return product + level


HABITS = {
    "branch on values": lambda x: x.relu() if x[0].mean() > 0 else -x,
    "unknown layers": lambda x: F.group_norm(x.tanh(), 4).softmax(1),
    "view": lambda x: (x.view(len(x), -1) * 2).view(x.shape),
    "view after torch": lambda x: x.tanh().view(-1, 4).flip(1).view_as(x),
    "detach": lambda x: x * x.detach(),
    "write through a view": write_through_a_view,
    "write under a view": write_under_a_view,
    "overwrite after reading": overwrite_after_reading,
    "no_grad": partly_without_grad,
    "custom function": Cubed.apply,
    "custom identity": Reversed.apply,
    "checkpoint": lambda x: checkpoint(lambda y: F.silu(y * 2), x, use_reentrant=False),
    "numpy arguments": lambda x: torch.cat([x[:, :10], x[:, 10:]], axis=1),
    "broadcast constant": lambda x: x * torch.arange(20.0, dtype=x.dtype).view(20, 1, 1),
}


@pytest.mark.parametrize("habit", HABITS.values(), ids=HABITS)
def test_habits_of_real_modules(habit):
    layers = nn.Conv2d(1, 20, 3), nn.BatchNorm2d(20), nn.Conv2d(20, 2, 3)
    module = Lambda(lambda x, first, norm, last: last(habit(norm(first(x)))), *layers)
    assert "conv2d" not in left_to_torch(assert_matches_float64(module, (2, 1, 12, 13)))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_scripted_parts():
    module = nn.Sequential(nn.Conv2d(1, 20, 3), torch.jit.script(nn.Mish()), nn.Conv2d(20, 1, 3))
    assert_matches_float64(module, (2, 1, 12, 13))


def test_shared_normalised_and_frozen_weights():
    shared = nn.utils.parametrizations.weight_norm(nn.Conv2d(6, 6, 3, padding=1))
    frozen, unused = nn.Conv2d(6, 6, 1).requires_grad_(False), nn.Conv2d(6, 6, 1)

    def function(x, shared, frozen, unused):
        _ = unused(x)
        return shared(frozen(shared(x))).tanh()

    assert_matches_float64(Lambda(function, shared, frozen, unused), (1, 6, 9, 9))


def test_grouped_convolutions_stay_with_torch():
    module = nn.Sequential(nn.Conv2d(2, 16, 3), nn.Conv2d(16, 16, 3, groups=16))
    assert left_to_torch(assert_matches_float64(module, (1, 2, 9, 9))) == ["conv2d"]


def test_hooks_get_real_features(module, image):
    features = []
    module[2].register_forward_hook(lambda _, __, output: features.append(output))
    accelerate(module)(image)
    module(image)
    assert type(features[0]) is torch.Tensor
    assert_close(*features)
    assert_close(*(torch.autograd.grad(one.sum(), module[0].bias) for one in features))


def test_dropout_draws_the_same_channels(image):
    module = nn.Sequential(nn.Conv2d(1, 20, 3), nn.Dropout2d(), nn.Conv2d(20, 1, 3))
    results = []
    for one in module, accelerate(module):
        torch.manual_seed(1)
        results.append(one(image))
    assert_close(*results)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_the_result_has_the_inputs_layout(layout):
    for last in nn.ReLU(), nn.Tanh():
        fast = accelerate(nn.Sequential(nn.Conv2d(3, 16, 3), last))
        result = fast(torch.randn(2, 3, 8, 8).contiguous(memory_format=layout))
        assert result.is_contiguous(memory_format=layout)


def test_several_calls_before_one_backward_and_a_retained_graph(module, image):
    gradients = []
    for one in module, accelerate(module):
        loss = one(one(image)).square().sum() + one(image.flip(2)).sum()
        torch.autograd.grad(loss, module.parameters(), retain_graph=True)
        one(image * 5)
        gradients.append(torch.autograd.grad(loss, module[0].weight)[0])
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


def test_what_it_cannot_do_is_an_error_not_a_wrong_gradient(module, image):
    fast = accelerate(module)
    with pytest.raises(RuntimeError, match="second derivative"):
        torch.autograd.grad(fast(image).sum(), module[0].weight, create_graph=True)
    loss = fast(image).sum()
    with torch.no_grad():
        module[2][0].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_wrong_input_gets_pytorchs_own_error(module, image):
    fast = accelerate(module)
    with pytest.raises(RuntimeError, match="channels"):
        fast(torch.zeros(1, 3, 8, 8))
    assert_close(fast(image), module(image))
    with pytest.raises(TypeError, match=r"nn\.Module"):
        accelerate(F.relu)


def test_other_dtypes_modes_and_transforms(module, image):
    fast, expected = accelerate(module), module(image)
    with torch.inference_mode():
        assert_close(fast(image), expected)
    with ops.use_backend("reference"):
        assert torch.equal(fast(image), expected)
    with torch.autocast("cpu"):
        torch.testing.assert_close(fast(image).float(), expected, rtol=0.05, atol=0.05)
    assert_close(torch.vmap(fast)(image[None])[0], expected)
    assert_close(torch.compile(fast, fullgraph=True, backend="eager")(image), expected)
    assert fast(image[:0]).shape == (0, 1, 14, 18)
    assert_close(fast.double()(image.double()).float(), expected)


def test_copies_are_independent_and_still_fast(module, image):
    fast = accelerate(module)
    expected = fast(image)
    copies = copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))
    nn.init.zeros_(module[0].weight)
    for one in copies:
        assert torch.equal(one(image), expected)
        assert "engine: " in one.explain()


def test_threads_may_share_it(module):
    fast, images = accelerate(module), [torch.randn(1, 1, 20 + n % 7, 30) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for result, image in zip(pool.map(fast, images), images, strict=True):
            assert_close(result, module(image))


def test_the_api_predicts_and_trains_on_the_engine(scene):

    with torch.profiler.profile() as profile:
        denoise(scene[0][:40, :40], steps=4, device="cpu")
    names = {event.name for event in profile.events()}
    assert "aten::empty" in names
    assert not any("convolution" in name for name in names)
