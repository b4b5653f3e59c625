"""What a report holds, and writing it."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from numpy.typing import NDArray

from csu_fast import __version__
from csu_fast.io.partials import replacing
from csu_fast.report import verdict
from csu_fast.report.pictures import HEAT, SIGNED, curves, display_range, picture
from csu_fast.report.residual import REACH, examine

MOST_SIDE = 384  # a larger sample is cut to its middle


@dataclass(frozen=True)
class Sample:
    """Arrays of one shape, (Y, X) or (channels, Y, X), in the input's units."""

    name: str
    noisy: NDArray
    denoised: NDArray
    uncertainty: NDArray | None = None


@dataclass(frozen=True)
class Report:
    samples: Sequence[Sample]
    noise: Sequence[str] = ()  # lines of text
    curve: Sequence[tuple[str, int, float]] = ()  # stage, step, loss
    timings: Mapping[str, float] = field(default_factory=dict)  # seconds, by activity
    command: Sequence[str] = ()


def write_report(report: Report, path: str | os.PathLike[str]) -> str:
    """Returns the headline of its verdict."""
    samples = [_present(sample) for sample in report.samples]
    overall = verdict.overall(sample["verdict"] for sample in samples)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("report.html").render(
        report=report,
        samples=samples,
        overall=overall,
        curves=curves(report.curve),
        command=shlex.join(report.command),
        least_strength=verdict.LEAST_STRENGTH,
        most_structure=verdict.MOST_STRUCTURE,
        reach=REACH,
        version=__version__,
    )
    with replacing(Path(path)) as temporary:
        # A file's name need not be valid Unicode.
        temporary.write_text(page, "utf-8", errors="backslashreplace")
    return overall.headline


def _present(sample: Sample) -> dict[str, Any]:
    noisy, denoised = _middle(sample.noisy), _middle(sample.denoised)
    gaps = ~(np.isfinite(noisy) & np.isfinite(denoised))
    noisy[gaps] = denoised[gaps] = np.nan
    residual, removed = examine(noisy, denoised), noisy - denoised
    shown, swing = display_range(denoised), display_range(abs(removed))[1] or 1
    uncertainty = None
    if sample.uncertainty is not None:
        errors = _middle(sample.uncertainty)
        uncertainty = picture(errors, 0, display_range(errors)[1], HEAT)
    return {
        "name": sample.name,
        "residual": residual,
        "verdict": verdict.judge(residual),
        "before": picture(noisy, *shown),
        "after": picture(denoised, *shown),
        "removed": picture(removed, -swing, swing),
        "autocorrelation": picture(residual.autocorrelation[None], -0.5, 0.5, SIGNED),
        "uncertainty": uncertainty,
    }


def _middle(image: NDArray) -> NDArray:
    top, left = (max(length - MOST_SIDE, 0) // 2 for length in image.shape[-2:])
    crop = image[..., top : top + MOST_SIDE, left : left + MOST_SIDE]
    return np.array(crop, np.float64, ndmin=3)
