"""Noise models that are named in settings, such as "gaussian:5-50"."""

import math
import re
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from csu_fast import ops
from csu_fast.ops.philox import derived_seed

_NUMBER = r"\d+(?:\.\d+)?"
_SIGMA, _PHOTONS = rf"(?P<low>{_NUMBER})(?:-(?P<high>{_NUMBER}))?", rf"(?P<photons>{_NUMBER})"
_FORMS = {
    "gaussian:σ": f"gaussian:{_SIGMA}",
    "clipped-gaussian:σ": f"clipped-gaussian:{_SIGMA}",
    "poisson:λ": f"poisson:{_PHOTONS}",
    "poisson-gaussian:λ,σ": f"poisson-gaussian:{_PHOTONS},{_SIGMA}",
    "correlated:σ": f"correlated:{_SIGMA}",
    "correlated-unit:σ": f"correlated-unit:{_SIGMA}",
}
_OWN_WEIGHT, _NEIGHBOURHOOD = 1 / math.sqrt(2), 16
# As the Cyclic Shift paper prints it the variance is 0.586σ², though its text says σ².
_NEIGHBOURS_WEIGHT = {"correlated": 1 - _OWN_WEIGHT, "correlated-unit": _OWN_WEIGHT}


@dataclass(frozen=True)
class NoiseModel:
    """Acts on images whose white is 1.

    Attributes:
        sigma: the range from which each image draws its standard deviation.
        gain: the brightness of one photon, or zero for no shot noise.
        neighbours: the weight of the surrounding pixels' noise in a pixel's own.
        clips: whether noisy values are held between 0 and 1.
    """

    sigma: tuple[float, float] = (0.0, 0.0)
    gain: float = 0.0
    neighbours: float = 0.0
    clips: bool = False

    @classmethod
    def parse(cls, text: str, white: float = 1.0) -> "NoiseModel":
        """σ, or a range of it, is in units where white is `white`. λ is the photons at white."""
        for form in _FORMS.values():
            if match := re.fullmatch(form, text):
                found = {name: float(value) for name, value in match.groupdict().items() if value}
                low = found.get("low", 0.0)
                high, photons = found.get("high", low), found.get("photons", math.inf)
                if low <= high and photons > 0:
                    neighbours = _NEIGHBOURS_WEIGHT.get(text.partition(":")[0], 0.0)
                    return cls(
                        (low / white, high / white),
                        1 / photons,
                        neighbours,
                        text.startswith("clipped"),
                    )
        raise ValueError(f"{text!r} is not one of {', '.join(_FORMS)}, where σ may be LOW-HIGH")

    def add_to(self, clean: Tensor, seed: Tensor) -> Tensor:
        low, high = self.sigma
        sigma: float | Tensor = low
        if high > low:
            normal = ops.add_noise(clean.new_zeros(len(clean), 1, 1, 1), derived_seed(seed, 1), 1.0)
            sigma = low + (high - low) * torch.special.ndtr(normal)
        if not self.neighbours:
            noisy = ops.add_noise(clean, seed, sigma, self.gain)
            return noisy.clamp_(0, 1) if self.clips else noisy
        # With a margin, or the borders would lose variance. Offsets run from -8 to 7.
        side, (height, width) = _NEIGHBOURHOOD, clean.shape[2:]
        wider = clean.new_zeros(*clean.shape[:2], height + side - 1, width + side - 1)
        white = ops.add_noise(wider, seed, sigma)
        own = white[:, :, side // 2 :, side // 2 :][:, :, :height, :width]
        around = side**2 * F.avg_pool2d(F.avg_pool2d(white, (side, 1), 1), (1, side), 1) - own
        return clean + _OWN_WEIGHT * own + self.neighbours / math.sqrt(side**2 - 1) * around
