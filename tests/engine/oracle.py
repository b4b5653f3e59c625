"""Holds an accelerated module to the same module in float64."""

import copy

import torch
from torch import nn

import csu_fast

# Of results and inputs' gradients, and of weights' gradients.
TOLERANCES = {"float32": (1e-4, 1e-4), "mixed": (5e-3, 8e-2)}


class Lambda(nn.Module):
    """forward(x) is function(x, *layers)."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def relative_error(actual, expected, floor=1e-30):
    assert actual.shape == expected.shape
    return float((actual.double() - expected).detach().norm() / (expected.detach().norm() + floor))


def left_to_torch(fast):
    """The names of the calls that the engine did not take."""
    return [line.split()[1] for line in fast.explain().splitlines() if line.startswith("torch")]


def assert_matches_float64(module, shape, precision="float32"):
    """Results with and without autograd, all gradients and all buffers. Returns the fast module."""
    exact, fast = copy.deepcopy(module).double(), csu_fast.accelerate(module, precision=precision)
    tolerance, weight_tolerance = TOLERANCES[precision]
    image = torch.randn(shape, requires_grad=True)
    wide = image.detach().double().requires_grad_()
    with torch.no_grad():
        assert relative_error(fast(image), exact(wide)) < tolerance
    result, expected = fast(image), exact(wide)
    assert type(result) is torch.Tensor
    assert relative_error(result, expected) < tolerance

    seed = torch.randn(expected.shape)
    result.backward(seed)
    expected.backward(seed.double())
    pairs = list(zip([image, *module.parameters()], [wide, *exact.parameters()], strict=True))
    # A bias before BatchNorm has a gradient of zero, so errors count against a typical one too.
    typical = torch.stack([q.grad.norm() for _, q in pairs if q.grad is not None]).max() / 10
    for ours, theirs in pairs:
        assert (ours.grad is None) == (theirs.grad is None)
        if theirs.grad is not None:
            allowed = tolerance if ours is image else weight_tolerance
            assert relative_error(ours.grad, theirs.grad, typical + 1e-30) < allowed
    for ours, theirs in zip(module.buffers(), exact.buffers(), strict=True):
        assert relative_error(ours, theirs.double()) < tolerance
    return fast
