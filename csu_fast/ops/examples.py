"""A way to call each op, beside its reference. The self-check, the tests and the benchmarks all
run these.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from csu_fast.ops import (
    blind2unblind,
    blind_spots,
    cyclic_shift,
    dct,
    dihedral,
    losses,
    neighbours,
    noise,
    patches,
    softmax_sum,
)

MakeImages = Callable[[], Tensor]  # a fresh random (N, C, H, W) each time, with N ≥ 3


@dataclass(frozen=True)
class Example:
    op: Callable[..., Any]
    reference: Callable[..., Any]
    arguments: Callable[[MakeImages], tuple[Any, ...]]
    differentiable: tuple[int, ...] = ()
    options: Callable[[MakeImages], dict[str, Any]] = lambda _: {}
    # The share of elements that may differ: rounding can tip a photon count over to the next.
    outliers: float = 0.0

    def call(self, images: MakeImages) -> tuple[list[Any], dict[str, Any]]:
        arguments = list(self.arguments(images))
        for position in self.differentiable:
            arguments[position] = arguments[position].detach().requires_grad_()
        return arguments, self.options(images)

    def results(
        self, function: Callable[..., Any], arguments: list[Any], options: Any
    ) -> list[Tensor]:
        """The outputs, and then the gradients of a fixed random sum of them."""
        outputs = function(*arguments, **options)
        outputs = list(outputs) if isinstance(outputs, tuple) else [outputs]
        if not self.differentiable:
            return outputs
        generator = torch.Generator().manual_seed(1)
        # A loss is scaled up so that its gradients stay clear of the absolute tolerance.
        seeds = [
            torch.randn(o.shape, generator=generator).to(o)
            * (1 if o.ndim else arguments[0].numel() / 8)
            for o in outputs
        ]
        leaves = [arguments[position] for position in self.differentiable]
        return outputs + list(torch.autograd.grad(outputs, leaves, seeds))

    def disagreement(self, arguments: list[Any], options: Any, op: Any = None) -> str | None:
        """How the op differs from its reference, or None if it does not."""
        actual = self.results(op or self.op, arguments, options)
        expected = self.results(self.reference, arguments, options)
        for number, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
                return f"result {number} is {got.dtype} {tuple(got.shape)}"
            # One unit in the last place for the 16-bit types.
            relative = max(torch.finfo(got.dtype).eps, 1e-5) if got.is_floating_point() else 0
            wrong = int((~torch.isclose(got, wanted, relative, 1e-5)).sum())
            if wrong > math.ceil(self.outliers * got.numel()):
                return f"result {number} differs at {wrong} of {got.numel()} elements"
        return None


def _of(module: Any, name: str, *fields: Any, **more: Any) -> Example:
    return Example(getattr(module, name), getattr(module, f"{name}_reference"), *fields, **more)


def _seeded(image: MakeImages) -> tuple[Tensor, Tensor]:
    images = image()
    return images, torch.tensor([5, 2**32 - 2], device=images.device)


def _stack(image: MakeImages, count: int) -> Tensor:
    return torch.stack([image() for _ in range(count)])


def _donors(image: MakeImages) -> tuple[Tensor, ...]:
    noisy = image()
    receivers = torch.arange(len(noisy) - 1, device=noisy.device)
    donors = torch.stack([receivers, (3 * receivers + 2) % len(noisy)], dim=1)
    return noisy, image(), image()[:, :, :1, :1].abs() + 0.5, donors


def _patches(image: MakeImages) -> tuple[Any, ...]:
    images, seed = _seeded(image)
    return images, 2 * len(images) + 1, (min(images.shape[2:]) + 1) // 2, seed


def _extents(image: MakeImages) -> dict[str, Any]:
    images = image()
    extents = images[:, 0, 0, :1].float().expand(-1, 2) * 0.5 + 0.5
    return {"extents": (extents * max(images.shape[2:])).long(), "transpose": False}


def _volumes(image: MakeImages) -> tuple[Tensor, Tensor]:
    return _stack(image, 4).permute(1, 2, 0, 3, 4), _seeded(image)[1]


def _footprint(*sides: int, **options: Any) -> Callable[[MakeImages], dict[str, Any]]:
    return lambda image: {"footprint": image().new_ones(sides, dtype=torch.bool), **options}


def _images(count: int, *rest: Any) -> Callable[[MakeImages], tuple[Any, ...]]:
    return lambda image: (*(image() for _ in range(count)), *rest)


def _mask(image: MakeImages) -> dict[str, Any]:
    return {"mask": image()[:, :1] > -0.5}


_BANDS = [(0.1, 0.2), (0.3, 0.4), (0.5, 0.6), (0.4, None), (0.8, None)]

EXAMPLES = {
    "cyclic_shift": _of(cyclic_shift, "cyclic_shift_pairs", _images(2)),
    "cyclic_shift_scaled": _of(
        cyclic_shift, "cyclic_shift_pairs", lambda image: (image(), image(), image().abs() + 0.5)
    ),
    "cyclic_shift_donors": _of(cyclic_shift, "cyclic_shift_pairs", _donors),
    "niau": _of(losses, "niau_loss", _images(3), (0, 2)),
    "niau_masked": _of(losses, "niau_loss", _images(3, 1.0), (0, 1, 2), _mask),
    "niau_absolute": _of(losses, "niau_loss", _images(3), (0, 1, 2), lambda _: {"absolute": True}),
    "masked_mse": _of(losses, "masked_mse", _images(2), (0,), _mask),
    "neighbour_subsample": _of(neighbours, "neighbour_subsample", _seeded, (0,)),
    "neighbour_loss": _of(
        losses,
        "neighbour_loss",
        lambda image: (*_images(4)(image), image().new_tensor(1.5)),
        (0, 1),
    ),
    "n2v_mask": _of(blind_spots, "blind_spot_mask", _seeded, options=lambda _: {"share": 0.015}),
    "n2v2_mask": _of(blind_spots, "blind_spot_mask", _seeded, options=lambda _: {"median": True}),
    "struct_n2v_mask": _of(blind_spots, "blind_spot_mask", _seeded, options=_footprint(1, 5)),
    "volume_mask": _of(
        blind_spots, "blind_spot_mask", _volumes, options=_footprint(3, 1, 1, window=5, median=True)
    ),
    "blind2unblind_masks": _of(blind2unblind, "blind2unblind_masks", _images(1)),
    "blind2unblind_gather": _of(
        blind2unblind, "blind2unblind_gather", lambda image: (_stack(image, 16),), (0,)
    ),
    "blind2unblind_loss": _of(losses, "blind2unblind_loss", _images(3, 3.0), (0,)),
    "dct_mask": _of(dct, "dct_mask", _images(1, _BANDS), (0,)),
    "dihedral_transforms": _of(dihedral, "dihedral_transforms", _images(1), (0,)),
    "dihedral_mean": _of(
        dihedral,
        "dihedral_mean",
        lambda image: (_stack(image, 4), _stack(image, 4).mT.contiguous()),
        (0, 1),
    ),
    "softmax_weighted_sum": _of(
        softmax_sum,
        "softmax_weighted_sum",
        lambda image: (_stack(image, 6), 3 * _stack(image, 6)),
        (0, 1),
    ),
    "patches": _of(patches, "sample_patches", _patches),
    "patches_in_extents": _of(patches, "sample_patches", _patches, options=_extents),
    "gaussian_noise": _of(
        noise, "add_noise", lambda image: (*_seeded(image), image()[:, :1, :1, :1].abs())
    ),
    "poisson_noise": _of(
        noise, "add_noise", lambda image: (*_seeded(image), 0.1, 0.05), outliers=1e-4
    ),
}
