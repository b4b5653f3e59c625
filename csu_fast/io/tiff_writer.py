"""Writing a TIFF of the same flavour, axes and calibration as another."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPageSeries

from csu_fast.io import ome
from csu_fast.io.image_file import Result

_CLASSIC_TIFF_BYTES = 2**32 - 2**25  # leaves room for the tags
_IMAGEJ_DERIVED_KEYS = ("ImageJ", "images", "channels", "slices", "frames")


def write_like(source: tifffile.TiffFile, target: Path, contents: Sequence[Result]) -> None:
    """Writes one result for each series of `source`."""
    pairs = list(zip(source.series, contents, strict=True))
    first, first_result = pairs[0]
    # ImageJ's only colour type is 8-bit.
    imagej = first.kind == "imagej" and ("S" not in first.axes or first_result.dtype == np.uint8)
    imagej = imagej and first_result.dtype.char in "BHhf" and "I" not in first.axes
    is_large = sum(s.size * r.dtype.itemsize for s, r in pairs) > _CLASSIC_TIFF_BYTES
    xml = ome.describe_results(source, [result.dtype for result in contents])
    with tifffile.TiffWriter(
        target, imagej=imagej, ome=False, bigtiff=is_large and not imagej
    ) as writer:
        for number, (stored, result) in enumerate(pairs):
            options = _page_options(stored, result.dtype)
            if xml is not None:
                options |= {"metadata": None, "description": None if number else xml.encode()}
            elif imagej:
                # ImageJ reads a stack as one uncompressed run of bytes.
                options |= {"metadata": _imagej_metadata(source), "compression": None}
                options["colormap"] = stored.keyframe.colormap  # a LUT, for any grey type
            elif stored.kind == "imagej" and "I" in stored.axes:
                # tifffile cannot describe an unlabelled stack, but the input's own words still fit.
                options |= {"metadata": None, "compression": None}
                options["description"] = stored.keyframe.description.encode()
            else:
                options |= _plain_description(source, number)
            shape = stored.keyframe.shape
            pages = (page for block in result.blocks for page in block.reshape(-1, *shape))
            writer.write(pages, shape=stored.shape, dtype=result.dtype, **options)


def _page_options(stored: TiffPageSeries, dtype: np.dtype) -> dict[str, Any]:
    page = stored.keyframe
    photometric = page.photometric
    indexed = photometric == PHOTOMETRIC.PALETTE
    colormap = page.colormap if indexed and dtype.kind == "u" else None
    if indexed and colormap is None:
        photometric = PHOTOMETRIC.MINISBLACK
    if photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
        photometric = PHOTOMETRIC.RGB  # the decoder has converted it
    options: dict[str, Any] = {"photometric": photometric, "iccprofile": page.iccprofile}
    if colormap is not None:
        entries = 2 ** (8 * dtype.itemsize)
        options["colormap"] = np.pad(colormap, [(0, 0), (0, entries - colormap.shape[1])])
    if page.samplesperpixel > 1:
        extra = [min(int(kind), tifffile.EXTRASAMPLE.UNASSALPHA) for kind in page.extrasamples]
        options |= {"planarconfig": page.planarconfig, "extrasamples": extra or None}
    resolution = [page.tags.valueof(tag) for tag in ("XResolution", "YResolution")]
    if all(ratio is not None and ratio[1] for ratio in resolution):
        options |= {"resolution": resolution, "resolutionunit": page.resolutionunit}
    if page.compression != COMPRESSION.NONE:  # lossless, whatever the input was
        options |= {"compression": "zlib", "compressionargs": {"level": 1}}
    if "Orientation" in page.tags:
        options["extratags"] = [(274, "H", 1, int(page.tags.valueof("Orientation")), False)]
    return options


def _imagej_metadata(source: tifffile.TiffFile) -> dict[str, Any]:
    stated = source.imagej_metadata or {}
    kept = {key: value for key, value in stated.items() if key not in _IMAGEJ_DERIVED_KEYS}
    return kept | {"axes": source.series[0].axes}


def _plain_description(source: tifffile.TiffFile, number: int) -> dict[str, Any]:
    stored = source.series[number]
    stated: dict[str, Any] = {}
    if stored.kind == "shaped" and source.shaped_metadata:
        stated = source.shaped_metadata[number]
    elif stored.kind == "imagej":
        stated = {k: v for k, v in _imagej_metadata(source).items() if np.isscalar(v)}
    kept = {key: value for key, value in stated.items() if key not in ("shape", "truncated")}
    # A vendor's description would promise a layout that the new file does not have.
    description = None if stored.keyframe.flags else stored.keyframe.description.encode() or None
    return {"metadata": kept | {"axes": stored.axes}, "description": description}
