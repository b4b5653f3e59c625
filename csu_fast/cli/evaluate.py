"""`csu-fast evaluate`."""

import json
import math
from pathlib import Path
from typing import Any

import click
import numpy as np

from csu_fast import metrics
from csu_fast.errors import InputError
from csu_fast.io.formats import find_images, open_image, pair_files
from csu_fast.io.series import Series

_LEAST_SHARE_OF_WHITE = 0.25


def evaluate_files(result: Path, reference: Path, as_json: bool, **options: Any) -> int:
    try:
        if not (files := find_images([result])):
            raise InputError(result, "holds no images")
        pairs = pair_files(files, reference)
    except InputError as error:
        raise click.UsageError(str(error)) from error
    scores, fullest, failed = {}, 0.0, False
    for found, partner in pairs.items():
        try:
            psnr, ssim, reached = _score_file(found.path, partner, **options)
            scores[str(found.name)], fullest = (psnr, ssim), max(fullest, reached)
        except InputError as error:
            click.echo(f"Failed: {error}", err=True)
            failed = True
    if not scores:
        return 1
    mean = np.mean(list(scores.values()), axis=0)
    if as_json:
        each = {name: _named(*score) for name, score in scores.items()}
        click.echo(json.dumps(_named(*mean) | {"files": each}, indent=2))
    else:
        for name, (psnr, ssim) in [*scores.items(), (f"mean of {len(scores)}", mean)]:
            click.echo(f"{name}: {psnr:.2f} dB, SSIM {ssim:.4f}")
    if fullest < _LEAST_SHARE_OF_WHITE and options["peak"] is None:
        click.echo(
            f"The references reach only {fullest:.1%} of their type's white, which flatters both"
            " scores. Give their own white with --peak.",
            err=True,
        )
    return int(failed)


def _named(psnr: float, ssim: float) -> dict[str, float | None]:
    """JSON has no infinity, which is the PSNR of equal images."""
    return {"psnr": psnr if math.isfinite(psnr) else None, "ssim": ssim}


def _score_file(
    result: Path, reference: Path, peak: float | None, rounded: bool, window: str
) -> tuple[float, float, float]:
    """The mean PSNR and SSIM of its planes, and the share of white that the reference reaches."""
    scores, fullest = [], 0.0
    with open_image(result) as ours, open_image(reference) as theirs:
        if [one.layout for one in ours.series] != [one.layout for one in theirs.series]:
            raise InputError(result, f"does not have the shape of {reference}")
        for series, truth in zip(ours.series, theirs.series, strict=True):
            top = peak or _peak(truth)
            for group, frame in np.ndindex(series.group_count, series.frame_count):
                image, clean = series.plane(group, frame), truth.plane(group, frame)
                if not (np.isfinite(image).all() and np.isfinite(clean).all()):
                    raise InputError(result, "it or its reference has pixels that are not finite")
                fullest = max(fullest, float(clean.max()) / top)
                if clean.min() >= 0:
                    image = metrics.as_stored(image, top, rounded and truth.dtype.kind != "f")
                try:
                    scores.append(
                        (metrics.psnr(image, clean, top), metrics.ssim(image, clean, top, window))
                    )
                except ValueError as error:
                    raise InputError(result, error) from error
    psnr, ssim = np.mean(scores, axis=0)
    return float(psnr), float(ssim), fullest


def _peak(reference: Series) -> float:
    if reference.dtype.kind != "f":
        return float(np.iinfo(reference.dtype).max)
    if all(np.nanmax(block) <= 1 for _, block in reference.blocks()):
        return 1.0
    raise InputError(reference.name, "holds floats above 1, so give its white with --peak")
