"""Losses, fused forward and backward.

Their arithmetic is float32 or wider whatever the inputs are. A `mask` is boolean or weights,
broadcastable to the images, and makes the mean a weighted one. Elements of weight zero may hold
NaN. With no weight at all the loss is zero. A coefficient may be a 0-dim tensor, so that a
schedule can change it under a CUDA graph.
"""

from typing import Any

import torch
from torch import Tensor

from csu_fast.ops.checks import IMAGE_DTYPES, broadcast, check_tensor
from csu_fast.ops.pixel_loss import Slopes, Term, define_loss, mean_of

LOG_VARIANCE_LIMIT = 30.0


def niau_loss(
    prediction: Tensor,
    target: Tensor,
    log_variance: Tensor,
    lam: float | Tensor = 2.0,
    mask: Tensor | None = None,
    *,
    absolute: bool = False,
) -> Tensor:
    """``mean(exp(-θ)·r² + λθ)``, with ``r = prediction - target`` and ``θ = log_variance``.

    At the optimum the variance of r is ``λ·exp(θ)``. θ is clamped to ±30, and broadcasts to the
    images. First derivatives flow to all three. `absolute` puts ``|r|`` in place of ``r²``, as
    the paper prints it; its optimum is the median, which is biased under skewed noise.
    """
    log_variance = broadcast("log_variance", log_variance, prediction)
    return (_niau_absolute if absolute else _niau)(
        prediction, target, log_variance, None, mask, lam
    )


def masked_mse(prediction: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean squared difference where `mask` is set. It also takes (N, C, D, H, W) volumes."""
    if prediction.ndim == 5:
        check_tensor("target", target, prediction.shape, prediction.device, IMAGE_DTYPES)
        mask = None if mask is None else broadcast("mask", mask, prediction, 5).flatten(2, 3)
        prediction, target = prediction.flatten(2, 3), target.flatten(2, 3)
    return _squared(prediction, target, None, None, mask, 0.0)


def neighbour_loss(
    prediction: Tensor,
    target: Tensor,
    denoised_first: Tensor,
    denoised_second: Tensor,
    gamma: float | Tensor = 2.0,
    mask: Tensor | None = None,
) -> Tensor:
    """Neighbor2Neighbor's ``mean(d² + γ(d − e)²)``, with ``d = prediction − target``.

    ``e = denoised_first − denoised_second``: the halves of the denoised image, under the same
    draw of `neighbour_subsample` as the noisy ones. No gradient flows to them.
    """
    return _neighbour(
        prediction, target, denoised_first.detach(), denoised_second.detach(), mask, gamma
    )


def blind2unblind_loss(
    prediction: Tensor,
    target: Tensor,
    visible: Tensor,
    beta: float | Tensor = 2.0,
    mask: Tensor | None = None,
) -> Tensor:
    """Blind2Unblind's ``mean((d + βe)² + d²)``. A gradient flows to `prediction` alone.

    ``d = prediction − target``, for the result of `blind2unblind_gather` and the noisy image.
    ``e = visible − target``, for the network's output on the unmasked image.
    """
    target = target.detach()
    return _blind2unblind(prediction, target, visible.detach(), target, mask, beta)


def _niau_rules(power: int) -> tuple[Term, Slopes]:
    def term(r: Tensor, u: Tensor, _: None, lam: Any) -> Tensor:
        theta = u.clamp(-LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT)
        return torch.exp(-theta) * (r.square() if power == 2 else r.abs()) + lam * theta

    def slopes(r: Tensor, u: Tensor, _: None, lam: Any) -> tuple[Tensor, Tensor]:
        theta = u.clamp(-LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT)
        pull = torch.exp(-theta) * (r if power == 2 else r.sign())
        return power * pull, (lam - pull * r).where(theta == u, 0)

    return term, slopes


def _squared_term(r: Tensor, *_: Any) -> Tensor:
    return r.square()


def _neighbour_term(r: Tensor, u: Tensor, v: Tensor, gamma: Any) -> Tensor:
    return r.square() + gamma * (r - (u - v)).square()


def _blind2unblind_term(r: Tensor, u: Tensor, v: Tensor, beta: Any) -> Tensor:
    return r.square() + (r + beta * (u - v)).square()


_NIAU_RULES = {False: _niau_rules(2), True: _niau_rules(1)}
_niau = define_loss("niau_loss", 0, *_NIAU_RULES[False], ("lam", "log_variance"), True)
_niau_absolute = define_loss(
    "niau_loss_absolute", 1, *_NIAU_RULES[True], ("lam", "log_variance"), True
)
_squared = define_loss("masked_mse", 2, _squared_term, lambda r, *_: (2 * r, None), ("lam",))
_neighbour = define_loss(
    "neighbour_loss",
    3,
    _neighbour_term,
    lambda r, u, v, gamma: (2 * (r + gamma * (r - (u - v))), None),
    ("gamma", "denoised_first", "denoised_second"),
)
_blind2unblind = define_loss(
    "blind2unblind_loss",
    4,
    _blind2unblind_term,
    lambda r, u, v, beta: (2 * (2 * r + beta * (u - v)), None),
    ("beta", "visible", "noisy"),
)


def niau_loss_reference(
    prediction: Tensor,
    target: Tensor,
    log_variance: Tensor,
    lam: float | Tensor = 2.0,
    mask: Tensor | None = None,
    *,
    absolute: bool = False,
) -> Tensor:
    return mean_of(_NIAU_RULES[absolute][0], prediction, target, log_variance, None, mask, lam)


def masked_mse_reference(prediction: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
    return mean_of(_squared_term, prediction, target, None, None, mask, 0.0)


def neighbour_loss_reference(
    prediction: Tensor,
    target: Tensor,
    denoised_first: Tensor,
    denoised_second: Tensor,
    gamma: Any = 2.0,
    mask: Any = None,
) -> Tensor:
    halves = denoised_first.detach(), denoised_second.detach()
    return mean_of(_neighbour_term, prediction, target, *halves, mask, gamma)


def blind2unblind_loss_reference(
    prediction: Tensor, target: Tensor, visible: Tensor, beta: Any = 2.0, mask: Any = None
) -> Tensor:
    target = target.detach()
    return mean_of(_blind2unblind_term, prediction, target, visible.detach(), target, mask, beta)
