import math

import pytest
import torch

from csu_fast import ops


def test_value_is_the_formula(backend):
    prediction, target, theta = torch.randn(3, 2, 2, 3, 5, device=backend)
    elements = zip(*(t.flatten().tolist() for t in (prediction, target, theta)), strict=True)
    expected = sum(math.exp(-v) * (p - t) ** 2 + 2 * v for p, t, v in elements) / 60
    assert ops.niau_loss(prediction, target, theta).item() == pytest.approx(expected, rel=1e-5)


def test_optimum_is_the_variance_over_lambda(backend):
    residual = torch.randn(2, 1, 50, 50, device=backend) * 3
    theta = (residual.square().mean() / 2).log().requires_grad_()
    ops.niau_loss(residual, torch.zeros_like(residual), theta).backward()
    assert theta.grad.abs() < 1e-5


def test_the_exponential_is_accurate_over_its_whole_range(backend):
    theta = torch.linspace(-30, 30, 10_001, device=backend).view(1, 1, 1, -1)
    prediction = torch.ones_like(theta, requires_grad=True)
    (ops.niau_loss(prediction, 0 * theta, theta) * theta.numel() / 2).backward()
    torch.testing.assert_close(prediction.grad.double(), (-theta.double()).exp(), rtol=1e-6, atol=0)


def test_extreme_log_variance_stays_finite(backend):
    theta = torch.tensor([-1e4, 1e4, -torch.inf], device=backend).view(1, 1, 1, 3).requires_grad_()
    loss = ops.niau_loss(torch.ones_like(theta), torch.zeros_like(theta), theta)
    loss.backward()
    assert loss.isfinite()
    assert not theta.grad.any()


@pytest.mark.parametrize("poisoned", range(3))
def test_nan_shows_unless_it_is_masked(backend, poisoned):
    images = [torch.randn(1, 1, 4, 9, device=backend) for _ in range(3)]
    images[poisoned][0, 0, 1, 2] = torch.nan
    assert ops.niau_loss(*images).isnan()
    mask = images[poisoned].isfinite()
    loss = ops.niau_loss(*(image.requires_grad_() for image in images), mask=mask)
    assert all(value.isfinite().all() for value in (loss, *torch.autograd.grad(loss, images)))


def test_an_empty_mask_gives_zero(backend):
    x = torch.randn(1, 1, 4, 4, device=backend, requires_grad=True)
    loss = ops.niau_loss(x, 2 * x, x, mask=torch.zeros_like(x))
    loss.backward()
    assert loss == 0
    assert not x.grad.any()


def test_a_second_derivative_is_refused_rather_than_dropped():
    x = torch.randn(1, 1, 4, 4, requires_grad=True)
    with pytest.raises(RuntimeError, match="second derivative"):
        torch.autograd.grad(ops.niau_loss(x, 0 * x, x), x, create_graph=True)


def test_the_registered_op_checks_its_arguments_too():
    small, large = torch.zeros(1, 1, 2, 2), torch.zeros(1, 1, 8, 8)
    with pytest.raises(ValueError, match="log_variance must have shape"):
        torch.ops.csu_fast.niau_loss(large, large, small, None, None, 2.0, None)
