"""How much of a budget in steps or seconds has been spent."""

import time

from csu_fast import team


class Budget:
    """Stages are spans of [0, 1], in whichever of the two units the budget has."""

    def __init__(self, steps: int | None, seconds: float | None) -> None:
        self.limit = steps or seconds or 0.0
        self.counts_steps = steps is not None
        self.steps = 0
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def continue_from(self, steps: int, seconds: float) -> None:
        self.steps, self._started = steps, time.monotonic() - seconds

    @property
    def spent(self) -> float:
        return (self.steps if self.counts_steps else self.seconds) / self.limit

    @property
    def agreed(self) -> float:
        """`spent` by the leader's clock. Every process must ask together."""
        return self.spent if self.counts_steps else team.leaders(self.spent)

    def has_room_for(self, steps: float, end: float) -> bool:
        """Whether that many more steps may fit before the share `end`."""
        return not self.counts_steps or self.steps + steps < end * self.limit
