"""Telling a grey image with a display LUT from an indexed-colour picture."""

import numpy as np
from numpy.typing import NDArray


def is_display_lut(colours: NDArray, white: int) -> bool:
    """A LUT mostly changes little from one value to the next. A picture's palette jumps.

    `colours` has a row for each value. Equal neighbours, as in unused entries, say nothing.
    """
    steps = np.abs(np.diff(colours.astype(np.int64), axis=0)).max(axis=1)
    used = len(np.trim_zeros(steps, "b"))
    return bool((steps > white // 8).sum() <= max(2, used // 8))
