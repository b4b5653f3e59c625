"""What a TIFF result says about its axes and calibration: ImageJ's, OME's or tifffile's way."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import TiffPageSeries

from csu_fast.io import ome
from csu_fast.io.tiff_pixels import page_count
from csu_fast.io.tiff_vendors import has_own_calibration, vendor_calibration

_IMAGEJ_LAYOUT_KEYS = ("ImageJ", "images", "channels", "slices", "frames")
_LAYOUT_FLAGS = {"ome", "imagej", "shaped"}
_PREVIEWS = ("Thumbnail", "Label", "Macro")


class Description(NamedTuple):
    """Of one series. The first two are tifffile's arguments of those names."""

    description: bytes | None
    metadata: dict[str, Any] | None = None
    is_imagej: bool = False


def is_preview(stored: TiffPageSeries) -> bool:
    is_named_so = stored.name in _PREVIEWS and stored.kind not in ("ome", "shaped")
    return is_named_so or stored.keyframe.is_reduced


def describe_results(
    source: tifffile.TiffFile,
    series: Sequence[TiffPageSeries],
    dtypes: Sequence[np.dtype],
    as_ome: bool,
) -> list[Description]:
    first = series[0]
    if first.kind == "ome":
        counts = list(map(page_count, series))
        folder = Path(source.filehandle.dirname)
        xml = ome.repointed(source.ome_metadata or "", folder, counts, dtypes)
    elif as_ome or has_own_calibration(first.kind):
        xml = ome.describe([_ome_image(source, *one) for one in zip(series, dtypes, strict=True)])
    elif first.kind == "imagej" and ("S" not in first.axes or dtypes[0] == first.dtype):
        # The layout is the input's, so its own words still fit. ImageJ has no float colour.
        return [Description(_own_words(first), is_imagej=True)]
    else:
        return [_plain(source, number, stored) for number, stored in enumerate(series)]
    return [Description(xml.encode()), *[Description(None)] * (len(series) - 1)]


def _own_words(stored: TiffPageSeries) -> bytes | None:
    tag = stored.keyframe.tags.get("ImageDescription")
    return None if tag is None else tag.astuple()[3].rstrip(b"\0") or None


def _ome_image(source: tifffile.TiffFile, stored: TiffPageSeries, dtype: np.dtype) -> ome.Image:
    page, axes, shape = stored.keyframe, stored.axes, stored.shape
    metadata = {} if is_preview(stored) else vendor_calibration(source, stored.kind, page)
    # OME has no letter for a plain sequence or a mosaic.
    for foreign in sorted(set(axes) - set("TZCYXSAPRHEQ"), key=axes.index):
        axes = axes.replace(foreign, next(a for a in "ZTRQ" if a not in axes))
    return ome.Image(axes, shape, dtype, metadata | ({"Name": stored.name} if stored.name else {}))


def _plain(source: tifffile.TiffFile, number: int, stored: TiffPageSeries) -> Description:
    if stored.kind == "shaped" and source.shaped_metadata:
        stated = source.shaped_metadata[number]
        kept = {key: value for key, value in stated.items() if key not in ("shape", "truncated")}
        page = stored.keyframe
        return Description(
            None if page.description == page.shaped_description else _own_words(stored), kept
        )
    metadata: dict[str, Any] = {"axes": stored.axes}
    if stored.kind == "imagej":
        stated = source.imagej_metadata or {}
        metadata |= {
            k: v for k, v in stated.items() if np.isscalar(v) and k not in _IMAGEJ_LAYOUT_KEYS
        }
    elif stored.kind in ("uniform", "generic") and not stored.keyframe.flags & _LAYOUT_FLAGS:
        return Description(_own_words(stored), metadata)
    elif stored.keyframe.description:
        # Left in its place, it would promise a layout that the new file does not have.
        metadata["source_description"] = stored.keyframe.description
    return Description(None, metadata)
