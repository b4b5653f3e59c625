"""Arrays as pictures and curves that a page can hold."""

import base64
import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

GREY = ["#000000", "#ffffff"]
SIGNED = ["#2166ac", "#ffffff", "#b2182b"]
HEAT = ["#000004", "#56106e", "#bb3754", "#f98c0a", "#fcffa4"]

_MOST_POINTS = 200


class Picture(NamedTuple):
    uri: str
    low: float
    high: float
    colours: Sequence[str]


class Curve(NamedTuple):
    points: str  # of an SVG polyline, in a box of 100 by 100
    steps: tuple[int, int]
    losses: tuple[float, float]


def display_range(values: NDArray) -> tuple[float, float]:
    """Leaves out the extremes, so that a hot pixel does not darken the rest."""
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [0.1, 99.9]) if finite.size else (0, 0)
    return float(low), float(high)


def picture(planes: NDArray, low: float, high: float, colours: Sequence[str] = GREY) -> Picture:
    """Of (channels, Y, X). Three channels on the grey scale are shown in colour."""
    shares = np.nan_to_num((planes - low) / ((high - low) or 1)).clip(0, 1)
    if len(planes) == 3 and colours == GREY:
        return Picture(_png((255 * shares).round().transpose(1, 2, 0)), low, high, colours)
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    places = np.linspace(0, 255, len(stops))
    palette = np.stack([np.interp(range(256), places, part) for part in stops.T], axis=1)
    return Picture(_png((255 * shares.mean(0)).round(), palette), low, high, colours)


def _png(pixels: NDArray, palette: NDArray | None = None) -> str:
    """By hand, so that denoising plain TIFFs needs no codec library."""
    height, width = pixels.shape[:2]
    rows = np.pad(pixels.astype(np.uint8).reshape(height, -1), ((0, 0), (1, 0)))  # filter type 0
    chunks = [b"IHDR" + struct.pack(">IIBB3x", width, height, 8, 2 if palette is None else 3)]
    if palette is not None:
        chunks.append(b"PLTE" + palette.round().astype(np.uint8).tobytes())
    chunks += [b"IDAT" + zlib.compress(rows.tobytes(), 1), b"IEND"]
    data = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    return "data:image/png;base64," + base64.b64encode(data).decode()


def curves(history: Sequence[tuple[str, int, float]]) -> dict[str, Curve]:
    """One for each stage, since their losses have different scales."""
    stages: dict[str, list[tuple[int, float]]] = {}
    for stage, step, loss in history:
        if np.isfinite(loss):
            stages.setdefault(stage, []).append((step, loss))
    return {stage: _curve(np.array(points)) for stage, points in stages.items()}


def _curve(points: NDArray) -> Curve:
    runs = np.array_split(points, min(len(points), _MOST_POINTS))
    means = np.array([run.mean(0) for run in runs])
    low, high = means.min(0), means.max(0)
    scaled = 100 * (means - low) / np.where(high > low, high - low, 1)
    return Curve(
        " ".join(f"{x:.1f},{100 - y:.1f}" for x, y in scaled),
        (int(points[0, 0]), int(points[-1, 0])),
        (low[1], high[1]),
    )
