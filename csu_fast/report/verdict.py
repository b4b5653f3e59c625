"""Whether to trust a result, in plain words."""

from collections.abc import Iterable
from typing import NamedTuple

from csu_fast.report.residual import Residual

# docs/integrations.md gives the values that good and bad results reach.
LEAST_STRENGTH = 0.65
MOST_STRUCTURE = 2.0


class Verdict(NamedTuple):
    level: str  # the page's style for it
    headline: str
    advice: str


DETAIL_LOST = Verdict(
    "bad",
    "Take care: real detail was removed",
    "What was removed follows the edges in the image, so it holds more than noise. Small or thin"
    " objects may be dimmer and wider than they really are: measure them on the original. Train"
    " for longer, or on these very images if the model came from others.",
)
BARELY_CHANGED = Verdict(
    "doubtful",
    "Hardly anything was removed",
    "The result is nearly the same as the input. That is right if the input was already clean."
    " If it still looks grainy, train for longer, and use the camera's own files if these were"
    " resized, compressed or filtered: noise smeared over several pixels passes for detail.",
)
NOT_JUDGED = Verdict(
    "doubtful",
    "This result could not be checked",
    "Too little of the image holds noise to check it. Compare before and after by eye.",
)
SOUND = Verdict(
    "good",
    "The result looks trustworthy",
    "Noise was removed, and what was removed does not follow the edges in the image. No check can"
    " prove a result without a clean reference, and texture fainter than the noise may be gone:"
    " confirm any faint feature that matters in the original.",
)


def judge(residual: Residual) -> Verdict:
    if residual.strength is not None and residual.strength < LEAST_STRENGTH:
        return BARELY_CHANGED
    if residual.structure is None:
        return NOT_JUDGED
    return DETAIL_LOST if residual.structure > MOST_STRUCTURE else SOUND


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """The worst. A blank sample does not count against the others."""
    order = [DETAIL_LOST, BARELY_CHANGED, SOUND, NOT_JUDGED]
    return min(verdicts, key=order.index, default=NOT_JUDGED)
