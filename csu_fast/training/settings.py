"""What a caller may choose about training. docs/training.md describes each setting."""

import difflib
import inspect
import math
import numbers
import typing
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from csu_fast.engine import PRECISIONS
from csu_fast.methods import METHODS
from csu_fast.methods.cyclic_shift import FORMS, UNCERTAINTY_LOSSES
from csu_fast.methods.noise2void import FOOTPRINTS
from csu_fast.methods.paired import AUXILIARY_LOSSES
from csu_fast.networks import DENOISERS, NETWORKS
from csu_fast.networks.fusion import ATTENTIONS
from csu_fast.noise.models import NoiseModel

_CHOICES: dict[str, Collection[str]] = {
    "method": ["csu", *METHODS],
    "network": DENOISERS,
    "cyclic_shift": ["none", *FORMS],
    "uncertainty_loss": UNCERTAINTY_LOSSES,
    "fusion": ["blend", *ATTENTIONS],
    "auxiliary_loss": AUXILIARY_LOSSES,
    "start": ["shipped", "random"],
    "optimiser": ["muon", "adam"],
    "precision": PRECISIONS,
    "footprint": FOOTPRINTS,
}
_POSITIVE = "steps", "seconds", "batch", "patch", "learning_rate", "student_learning_rate", "white"
_RANGES: list[tuple[Collection[str], str, Callable[[Any], bool]]] = [
    (_POSITIVE, "positive and finite", lambda x: 0 < x < math.inf),
    (["weight_decay", "gamma"], "finite and not negative", lambda x: 0 <= x < math.inf),
    (
        ["teacher_share", "fusion_share", "mask_share", "beta_rises_from"],
        "between 0 and 1",
        lambda x: 0 < x < 1,
    ),
    (["seed"], "from 0 to 2⁶³ − 1", lambda x: 0 <= x < 2**63),
    (
        ["halvings"],
        "shares between 0 and 1",
        lambda xs: all(type(x) is float and 0 < x < 1 for x in xs),
    ),
]


@dataclass(frozen=True)
class Settings:
    """None stands for what suits the method, the data and the device."""

    method: str = "csu"
    network: str = "unet"
    network_options: dict = field(default_factory=dict)
    steps: int | None = None
    seconds: float | None = None
    seed: int = 0

    cyclic_shift: str | None = None
    uncertainty_loss: str | None = None
    teacher_share: float | None = None
    start: str = "shipped"

    batch: int | None = None
    patch: int | None = None
    optimiser: str = "muon"
    learning_rate: float | None = None
    student_learning_rate: float | None = None
    halvings: list | None = None
    weight_decay: float | None = None
    precision: str = "mixed"

    bayer: bool = False
    white: float | None = None
    noise: str | None = None
    add_noise: str | None = None

    fusion: str | None = None
    fusion_options: dict = field(default_factory=dict)
    fusion_share: float = 0.15

    frequency_masking: bool = False
    auxiliary_loss: str = "none"
    mask_share: float = 0.015
    footprint: str = "horizontal"
    gamma: float = 2.0
    beta_rises_from: float = 0.8

    @staticmethod
    def checked(values: dict[str, Any]) -> dict[str, Any]:
        """Some settings by name, once their names and types are known to be right."""
        _check_names("setting", values, _TYPES)
        return {name: _plain(name, value) for name, value in values.items()}

    def __post_init__(self) -> None:
        for name, known in _CHOICES.items():
            if (value := getattr(self, name)) is not None and value not in known:
                raise ValueError(f"{name} must be {' or '.join(known)}, not {value!r}")
        for names, wanted, holds in _RANGES:
            for name in names:
                if (value := getattr(self, name)) is not None and not holds(value):
                    raise ValueError(f"{name} must be {wanted}, not {value}")
        if self.steps is not None and self.seconds is not None:
            raise ValueError("give a budget in steps or in seconds, not both")
        if self.method == "csu" and self.student_form == "none":
            raise ValueError("method csu needs Cyclic Shift; its teacher alone is method laine")
        paired = self.method != "csu" and METHODS[self.method].needs == "target"
        if (self.frequency_masking or self.auxiliary_loss != "none") and not paired:
            raise ValueError("frequency_masking and auxiliary_loss are for the paired methods")
        if self.auxiliary_loss != "none" and self.network != "dncnn":
            raise ValueError("auxiliary_loss needs the network dncnn")
        known = ["width", *["branches", "masks"] * (self.fusion != "blend")]
        _check_names("option of this fusion", self.fusion_options, known)
        for name in "noise", "add_noise":
            if (text := getattr(self, name)) is not None:
                try:
                    NoiseModel.parse(text)
                except ValueError as error:
                    raise ValueError(f"{name}: {error}") from None
        _check_names(
            f"option of {self.network}", self.network_options, network_options(self.network)
        )

    @property
    def teacher_method(self) -> str:
        return "laine" if self.method == "csu" else self.method

    @property
    def student_form(self) -> str:
        return self.cyclic_shift or ("corrected" if self.method == "csu" else "none")


_TYPES = typing.get_type_hints(Settings)


def network_options(name: str) -> list[str]:
    return list(inspect.signature(NETWORKS[name]).parameters)[1:]


def _check_names(kind: str, given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            raise ValueError(
                f"unknown {kind}: {name}" + (f" (did you mean {near[0]}?)" if near else "")
            )


def _plain(name: str, value: Any) -> Any:
    """The value as the built-in type of its setting. NumPy's numbers and tuples are welcome."""
    wanted, *optional = typing.get_args(_TYPES[name]) or [_TYPES[name]]
    accepted: Any = {int: numbers.Integral, float: numbers.Real, list: list | tuple}.get(
        wanted, wanted
    )
    if value is None and optional:
        return None
    if not isinstance(value, accepted) or (isinstance(value, bool) and wanted is not bool):
        raise ValueError(f"{name} must be of type {wanted.__name__}, not {value!r}")
    return wanted(value)


def default_steps(pixels: int, device_type: str) -> int:
    """More data rewards more steps, and a small image would only be learnt by heart."""
    most = 20_000 if device_type == "cuda" else 10_000
    return min(max(round(3 * math.sqrt(pixels)), 300), most)
