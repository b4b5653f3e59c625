"""Random square patches with random flips, in one pass."""

import torch
from torch import Tensor

from csu_fast.ops.checks import check_images, check_seed, check_tensor
from csu_fast.ops.philox import below, philox, seed_tensor
from csu_fast.ops.registry import register


def sample_patches(
    images: Tensor,
    count: int,
    size: int,
    seed: int | Tensor,
    *,
    extents: Tensor | None = None,
    transpose: bool = True,
) -> Tensor:
    """(count, C, size, size) patches, each of a uniformly drawn image, place and orientation.

    Every back end draws the same patches. No gradient flows back.

    Args:
        images: (N, C, H, W). Stack images that must be cut alike as channels.
        seed: an integer, or an int64 tensor ``[key, number of the first patch]``. Adding `count`
            to the number continues the sequence, whatever the batch size.
        extents: int64 (N, 2), the height and width in use of each padded image. Patches stay
            inside, or start at the corner of an image smaller than they are.
        transpose: whether rows may become columns. Turn it off for noise with a direction.
    """
    return _op(images.detach(), seed_tensor(seed, images.device), extents, count, size, transpose)


def sample_patches_reference(
    images: Tensor,
    count: int,
    size: int,
    seed: int | Tensor,
    *,
    extents: Tensor | None = None,
    transpose: bool = True,
) -> Tensor:
    seed = seed_tensor(seed, images.device)
    words = philox(seed[0], seed[1] + torch.arange(count, device=images.device))
    image = below(words[0], images.shape[0])
    steps = torch.arange(size, device=images.device)

    def along(axis: int) -> Tensor:
        full = images.shape[2 + axis]
        extent = full if extents is None else extents[image, axis].clamp(size, full)
        start = below(words[1 + axis], extent - size + 1)
        flip = (words[3] >> axis) & 1 == 1
        return start[:, None] + torch.where(flip[:, None], size - 1 - steps, steps)

    patches = images[image[:, None, None], :, along(0)[:, :, None], along(1)[:, None, :]]
    if transpose:
        patches = torch.where(words[3].view(-1, 1, 1, 1) & 4 != 0, patches.transpose(1, 2), patches)
    return patches.permute(0, 3, 1, 2).contiguous()


def _allocate(
    images: Tensor, seed: Tensor, extents: Tensor | None, count: int, size: int, transpose: bool
) -> tuple[Tensor]:
    check_images(images=images)
    check_seed(seed, images)
    batch, channels, height, width = images.shape
    if extents is not None:
        check_tensor("extents", extents, (batch, 2), images.device)
    if batch == 0 or max(batch, height, width) >= 2**31:
        raise ValueError(f"images must have 1 to 2³¹ − 1 samples, rows and columns: {images.shape}")
    if not 1 <= size <= min(height, width):
        raise ValueError(f"size must be from 1 to {min(height, width)}, not {size}")
    if count < 0:
        raise ValueError(f"count must not be negative, not {count}")
    return (images.new_empty((count, channels, size, size)),)


_op = register(
    "sample_patches(Tensor images, Tensor seed, Tensor? extents, SymInt count, SymInt size,"
    " bool transpose) -> Tensor",
    allocate=_allocate,
    reference=lambda images, seed, extents, count, size, transpose: sample_patches_reference(
        images, count, size, seed, extents=extents, transpose=transpose
    ),
)
