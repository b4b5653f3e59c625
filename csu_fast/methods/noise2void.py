"""Noise2Void (Krull et al. 2019), N2V2 (Höck et al. 2022) and structN2V (Broaddus et al. 2020)."""

from functools import partial

import torch
from torch import Tensor, nn

from csu_fast import ops
from csu_fast.methods.base import Batch, Method

FOOTPRINTS = ("horizontal", "vertical", "cross", "square")
_SPAN = 5


def _stencil(footprint: str, device: torch.device) -> Tensor:
    middle = torch.arange(_SPAN, device=device) == _SPAN // 2
    row, column = middle[:, None].expand(-1, _SPAN), middle.expand(_SPAN, -1)
    return (row, column, row | column, row | ~row)[FOOTPRINTS.index(footprint)]


def _loss(
    network: nn.Module,
    batch: Batch,
    mask_share: float,
    footprint: str | None = None,
    median: bool = False,
) -> Tensor:
    stencil = _stencil(footprint, batch.noisy.device) if footprint else None
    masked, spots = ops.blind_spot_mask(
        batch.noisy, batch.seed, share=mask_share, median=median, footprint=stencil
    )
    return ops.masked_mse(network(masked)[0], batch.noisy, spots * batch.mask)


# A residual network would pass on the noise of the pixels that it can see.
_DIRECT = {"residual": False}
N2V = Method(_loss, ("mask_share",), network_options=_DIRECT)
N2V2 = Method(
    partial(_loss, median=True), ("mask_share",), network_options=_DIRECT | {"smooth": True}
)
STRUCT_N2V = Method(_loss, ("mask_share", "footprint"), network_options=_DIRECT, has_direction=True)
