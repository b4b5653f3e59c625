"""Stand-ins for NaN and infinite pixels, so that they spread nowhere."""

from torch import Tensor
from torch.nn import functional as F

GAP_REACH = 3


def fill_gaps(images: Tensor) -> Tensor:
    """Replaces each non-finite pixel by the mean of the finite ones near it, or else by zero."""
    if images.sum().isfinite():
        return images
    known = images.isfinite()
    total, count = (
        F.avg_pool2d(F.pad(values, [GAP_REACH] * 4), 2 * GAP_REACH + 1, stride=1)
        for values in (images.where(known, 0), known.float())
    )
    return images.where(known, total / count.clamp_min(1e-6))
