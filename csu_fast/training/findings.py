"""What a run found out about the noise, as a model records it and in words."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from csu_fast.noise.curve import NoiseCurve
from csu_fast.training.pool import Group

Finding = dict[str, Any]  # docs/recipe.md lists the keys

_CLIPPED = 0.01


def findings(group: Group, curves: Sequence[NoiseCurve]) -> Iterator[Finding]:
    """One for each channel, in the input's units."""
    calibration, correlation = group.calibration, group.calibration.correlation
    assert calibration.clipped is not None
    for channel, curve in enumerate(curves):
        offset, mean, gain = (
            one[channel].item() for one in (calibration.zero, calibration.offset, calibration.unit)
        )
        curve = curve.rescaled(gain, offset)
        others = np.delete(correlation.colours[channel], channel) if correlation else np.zeros(0)
        yield {
            "series": group.summary.name,
            "channel": group.number * len(curves) + channel,
            **curve._asdict(),
            "level": float(np.sqrt(curve.variance(np.array(mean)))),
            "clipped": calibration.clipped[channel].tolist(),
            "neighbours": correlation.neighbours.tolist() if correlation else [0.0, 0.0],
            "stripes": correlation.stripes.tolist() if correlation else [0.0, 0.0],
            "colours": float(max(others, key=abs, default=0.0)),
            "stack": calibration.stack is not None,
        }


def describe(found: Sequence[Finding]) -> list[str]:
    """A line for each sort of noise."""
    lines = []
    for traits, alike in itertools.groupby(sorted(found, key=_traits), _traits):
        members = list(alike)
        names = list(dict.fromkeys(one["series"] for one in members))
        who = names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
        low, high = (f"{pick(one['level'] for one in members):.3g}" for pick in (min, max))
        level = low if low == high else f"{low} to {high}"
        lines.append(f"Noise in {who}: {level} at mean brightness; {'; '.join(traits)}.")
    return lines


def _traits(found: Finding) -> list[str]:
    # Over a span of ten times the noise, does its variance change by a fifth?
    varies = abs(found["slope"]) * 10 > 0.2 * found["level"]
    holds = {
        "changes with brightness" if varies else "even over brightness": True,
        "at the lowest value in places": found["clipped"][0] > _CLIPPED,
        "clipped at the top": found["clipped"][1] > _CLIPPED,
        "correlated between neighbours": min(found["neighbours"]) > 0.1,
        "correlated along rows": found["neighbours"][0] > 0.1 >= found["neighbours"][1],
        "correlated along columns": found["neighbours"][1] > 0.1 >= found["neighbours"][0],
        "striped": max(found["stripes"]) > 0.03,
        "correlated between colours": abs(found["colours"]) > 0.15,
        "neighbouring planes are alike": found["stack"],
    }
    return [trait for trait, true in holds.items() if true]
