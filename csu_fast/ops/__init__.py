"""Fused ops for self-supervised denoising. Images are (N, C, H, W) tensors.

Each op is registered under ``torch.ops.csu_fast`` and has a plain PyTorch reference, which is its
specification and serves the devices that have no kernel.
"""

from csu_fast.ops.backends import available_backends, use_backend
from csu_fast.ops.blind2unblind import blind2unblind_gather, blind2unblind_masks
from csu_fast.ops.blind_spots import blind_spot_mask
from csu_fast.ops.cyclic_shift import cyclic_shift_pairs
from csu_fast.ops.dct import dct_mask
from csu_fast.ops.dihedral import dihedral_mean, dihedral_transforms
from csu_fast.ops.losses import blind2unblind_loss, masked_mse, neighbour_loss, niau_loss
from csu_fast.ops.modules import Blind2UnblindLoss, MaskedMSELoss, NeighbourLoss, NIAULoss
from csu_fast.ops.neighbours import neighbour_subsample
from csu_fast.ops.noise import add_noise
from csu_fast.ops.patches import sample_patches
from csu_fast.ops.softmax_sum import softmax_weighted_sum

__all__ = [
    "Blind2UnblindLoss",
    "MaskedMSELoss",
    "NIAULoss",
    "NeighbourLoss",
    "add_noise",
    "available_backends",
    "blind2unblind_gather",
    "blind2unblind_loss",
    "blind2unblind_masks",
    "blind_spot_mask",
    "cyclic_shift_pairs",
    "dct_mask",
    "dihedral_mean",
    "dihedral_transforms",
    "masked_mse",
    "neighbour_loss",
    "neighbour_subsample",
    "niau_loss",
    "sample_patches",
    "softmax_weighted_sum",
    "use_backend",
]
