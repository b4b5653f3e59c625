"""What a caller may choose about training."""

import math
from dataclasses import dataclass

from csu_fast.networks import DENOISERS
from csu_fast.training.recipes import METHODS


@dataclass(frozen=True)
class Settings:
    method: str = "csu"
    network: str = "unet"
    steps: int | None = None
    seconds: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, known in ("method", METHODS), ("network", DENOISERS):
            if (value := getattr(self, name)) not in known:
                raise ValueError(f"{name} must be {' or '.join(known)}, not {value!r}")
        if self.steps is not None and self.seconds is not None:
            raise ValueError("give a budget in steps or in seconds, not both")
        for name in "steps", "seconds":
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} must be positive and finite, not {value}")
        if not 0 <= self.seed < 2**63:
            raise ValueError(f"seed must be from 0 to 2⁶³ − 1, not {self.seed}")


def default_steps(pixels: int, device_type: str) -> int:
    """More data rewards more steps, and a small image would only be learnt by heart."""
    most = 20_000 if device_type == "cuda" else 5_000
    return min(max(round(2.5 * math.sqrt(pixels)), 200), most)
