"""Fused ops for self-supervised denoising. Images are (N, C, H, W) tensors.

Each op is registered under ``torch.ops.csu_fast`` and has a plain PyTorch reference, which is its
specification and serves the devices that have no kernel.
"""

from csu_fast.ops.backends import available_backends, use_backend
from csu_fast.ops.cyclic_shift import cyclic_shift_pairs
from csu_fast.ops.niau import niau_loss
from csu_fast.ops.patches import sample_patches

__all__ = [
    "available_backends",
    "cyclic_shift_pairs",
    "niau_loss",
    "sample_patches",
    "use_backend",
]
