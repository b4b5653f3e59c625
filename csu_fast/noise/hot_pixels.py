"""Single pixels far outside the noise, which would throw a network's result around them."""

import numpy as np
from numpy.typing import NDArray

_AROUND = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]).T


def without_hot_pixels(planes: NDArray, least_jump: NDArray) -> NDArray:
    """(C, H, W), with its neighbours' median for each pixel that stands out from them all by its
    channel's `least_jump`, and by far more than they differ. The same array if there are none.
    """
    if min(planes.shape[1:]) < 3:
        return planes
    exact = np.result_type(planes.dtype, np.float32)
    with np.errstate(invalid="ignore"):
        steps = np.subtract(planes[..., 1:], planes[..., :-1], dtype=exact)
    steep = np.abs(steps, out=steps) > least_jump.astype(exact)
    if not steep.any():
        return planes
    alone = np.concatenate([steep[..., :1], steep[..., 1:] & steep[..., :-1], steep[..., -1:]], 2)
    channel, *place = suspects = np.unravel_index(np.flatnonzero(alone), planes.shape)
    rows, columns = (
        last - abs(last - abs(at[:, None] + offsets))  # mirrored at the edges
        for at, offsets, last in zip(place, _AROUND, np.subtract(planes.shape[1:], 1), strict=True)
    )
    around, own = planes[channel[:, None], rows, columns].astype(exact), planes[suspects]
    with np.errstate(invalid="ignore"):
        excess = np.maximum(own - around.max(1), around.min(1) - own)
        hot = np.isfinite(own) & (
            excess > np.maximum(least_jump[channel, 0, 0], 3 * np.ptp(around, 1))
        )
    if not hot.any():
        return planes
    mended = planes.copy()
    mended[tuple(at[hot] for at in suspects)] = np.median(around[hot], axis=1)
    return mended
