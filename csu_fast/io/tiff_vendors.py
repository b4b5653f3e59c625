"""The calibration that vendors keep in their own TIFF tags, as OME metadata."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from tifffile import RESUNIT, TiffFile, TiffPage

from csu_fast.io import ome

_MICRONS = {"um": 1, "µm": 1, "micron": 1, "microns": 1, "nm": 1e-3, "mm": 1e3}


def _lsm(tiff: TiffFile, page: TiffPage) -> dict[str, Any]:
    stated = tiff.lsm_metadata or {}
    return ome.calibration(
        {axis: 1e6 * stated.get(f"VoxelSize{axis}", 0) for axis in "XYZ"},
        stated.get("TimeIntervall", 0),
        stated.get("ChannelColors", {}).get("ColorNames", ()),
    )


def _metamorph(tiff: TiffFile, page: TiffPage) -> dict[str, Any]:
    stated = tiff.stk_metadata or {}
    unit = _MICRONS.get(stated.get("CalibrationUnits", ""), 0) * stated.get("SpatialCalibration", 0)
    microns = {axis: unit * stated.get(f"{axis}Calibration", 0) for axis in "XY"}
    microns["Z"] = abs(np.ravel(stated.get("ZDistance", 0))[0])
    times = np.unwrap(stated.get("TimeCreated", [0]) / np.float64(1000), period=24 * 3600)
    return ome.calibration(
        microns, ome.step_of(list(times)) if tiff.series[0].axes[0] == "T" else 0
    )


def _aperio(tiff: TiffFile, page: TiffPage) -> dict[str, Any]:
    stated = re.search(r"\|MPP = ([\d.]+)", page.description)
    return ome.calibration(dict.fromkeys("XY", float(stated[1]) if stated else 0))


def _micro_manager(tiff: TiffFile, page: TiffPage) -> dict[str, Any]:
    return ome.stated_calibration(tiff.ome_metadata) if tiff.ome_metadata else {}


def _resolution_tags(tiff: TiffFile, page: TiffPage) -> dict[str, Any]:
    if page.resolutionunit != RESUNIT.CENTIMETER:  # inches are a printer's default
        return {}
    return ome.calibration({a: 1e4 / n for a, n in zip("XY", page.resolution, strict=True) if n})


_READERS: dict[str, Callable[[TiffFile, TiffPage], dict[str, Any]]] = {
    "lsm": _lsm,
    "stk": _metamorph,
    "svs": _aperio,
    "mmstack": _micro_manager,
}


def has_own_calibration(kind: str) -> bool:
    return kind in _READERS


def vendor_calibration(tiff: TiffFile, kind: str, page: TiffPage) -> dict[str, Any]:
    return _READERS.get(kind, _resolution_tags)(tiff, page)
