"""The kinds of plane that each get a network of their own."""

from collections.abc import Iterable
from typing import NamedTuple

_CHANNELS = {"grey": 1, "colour": 3, "raw": 4}


class Kind(NamedTuple):
    channels: int
    stack: bool = False  # its network also sees the neighbouring planes
    correlated: bool = False  # its noise is too correlated for a blind spot

    @property
    def name(self) -> str:
        """Such as "grey" or "colour-stack-correlated"."""
        plane = next(name for name, count in _CHANNELS.items() if count == self.channels)
        return plane + "-stack" * self.stack + "-correlated" * self.correlated

    @classmethod
    def named(cls, name: str) -> "Kind":
        plane, *traits = name.split("-")
        return cls(_CHANNELS[plane], "stack" in traits, "correlated" in traits)

    def nearest(self, names: Iterable[str]) -> str | None:
        """The one whose network suits this kind best. A grey network can take any, by channel."""
        usable = [kind for kind in map(Kind.named, names) if kind.channels in (1, self.channels)]

        def unlikeness(kind: Kind) -> tuple[bool, ...]:
            traits = "correlated", "channels", "stack"  # the first matters most
            return tuple(getattr(kind, trait) != getattr(self, trait) for trait in traits)

        return min(usable, key=unlikeness).name if usable else None
