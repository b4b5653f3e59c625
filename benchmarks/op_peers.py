"""Other versions of the ops. Each takes the op's own arguments, and returns a function to time.

A random op's reference must reproduce Philox in tensor arithmetic, which nobody would write for
speed. So "eager" here is the op as a PyTorch user writes it, with PyTorch's own generator.
"""

import numpy as np
import scipy.fft
import torch


def _patches(images, count, size, seed, **_):
    sample = torch.randint(len(images), (count,)).tolist()
    rows, columns = (torch.randint(side - size + 1, (count,)).tolist() for side in images.shape[2:])
    patches = []
    for n, y, x, mode in zip(
        sample, rows, columns, torch.randint(8, (count,)).tolist(), strict=True
    ):
        patch = images[n, :, y : y + size, x : x + size].flip([d for d in (1, 2) if mode & d])
        patches.append(patch.mT if mode & 4 else patch)
    return torch.stack(patches)


def _neighbours(images, seed):
    count, channels, height, width = images.shape
    pairs = images.new_tensor([[0, 0, 1, 2, 1, 2, 3, 3], [1, 2, 3, 3, 0, 0, 1, 2]], dtype=int)
    choice = torch.randint(8, (count, 1, 1, height // 2, width // 2), device=images.device)
    cells = torch.pixel_unshuffle(images, 2).unflatten(1, (channels, 4))
    return tuple(
        cells.gather(2, p[choice].expand(-1, channels, -1, -1, -1))[:, :, 0] for p in pairs
    )


def _noise(clean, seed, sigma=0.0, gain=0.0):
    light = gain * torch.poisson(clean.clamp_min(0) / gain) if gain else clean
    return light + sigma * torch.randn_like(clean)


def _n2v(images, seed, share=0.002):
    """Without the op's guarantee that no spot's value is copied to another."""
    count, _, height, width = images.shape
    box, options = round(share**-0.5), {"device": images.device}
    grid = count, height // box, width // box
    n = torch.arange(count, **options)[:, None, None]
    y = box * torch.arange(grid[1], **options)[:, None] + torch.randint(box, grid, **options)
    x = box * torch.arange(grid[2], **options) + torch.randint(box, grid, **options)
    from_y = (y + torch.randint(-5, 6, grid, **options)).clamp(0, height - 1)
    from_x = (x + torch.randint(-5, 6, grid, **options)).clamp(0, width - 1)
    masked, spots = images.clone(), torch.zeros_like(images[:, :1], dtype=torch.bool)
    masked[n, :, y, x], spots[n, :, y, x] = images[n, :, from_y, from_x], True
    return masked, spots


USUAL_EAGER = {
    "patches": _patches,
    "patches_in_extents": _patches,
    "neighbour_subsample": _neighbours,
    "gaussian_noise": _noise,
    "poisson_noise": _noise,
    "n2v_mask": _n2v,
}


def _scipy_dct(images, bands):
    pixels, settings = (
        images.detach().numpy(),
        {"axes": (2, 3), "norm": "ortho", "workers": torch.get_num_threads()},
    )
    radius = np.hypot(*np.indices(pixels.shape[2:])) / np.hypot(*pixels.shape[2:])
    kept = [(radius < low) | (radius > (high or 1)) for low, high in bands]

    def run():
        coefficients = scipy.fft.dctn(pixels, **settings)
        return [scipy.fft.idctn(coefficients * one, overwrite_x=True, **settings) for one in kept]

    return run


def _careamics(images, seed, share=0.002, median=False):
    from careamics.lightning.modules.n2v_utils import pixel_manipulation as theirs

    manipulate = theirs.median_manipulate if median else theirs.uniform_manipulate
    return lambda: [manipulate(channel, 100 * share, 11) for channel in images.unbind(1)]


def _deepinv(images, seed):
    from deepinv.loss.measplit import Neighbor2Neighbor as Theirs

    def run():
        masks = Theirs.generate_mask_pair(images)
        return [Theirs.generate_subimages(images.detach(), mask) for mask in masks]

    return run


# By example: the peer's name and its set-up. These time the forward pass alone, and ours with it.
LIBRARIES = {
    "dct_mask": ("SciPy", _scipy_dct),
    "n2v_mask": ("CAREamics", _careamics),
    "n2v2_mask": ("CAREamics", _careamics),
    "neighbour_subsample": ("deepinv", _deepinv),
}
