"""OME-XML for a result, from its input's."""

import math
from collections.abc import Sequence
from xml.etree import ElementTree

import numpy as np
import tifffile

_PIXEL_TYPES = {"float32": "float", "float64": "double", "bool": "bit"}
_CALIBRATION = ("PhysicalSize", "TimeIncrement")


def describe_results(source: tifffile.TiffFile, dtypes: Sequence[np.dtype]) -> str | None:
    """XML for one file that holds every series of `source` in turn; None if it is not OME."""
    kind = source.series[0].kind
    if kind not in ("ome", "mmstack") or not source.ome_metadata:
        return None
    root = ElementTree.fromstring(source.ome_metadata)
    images = [p for p in root.iterfind("{*}Image/{*}Pixels") if p.find("{*}TiffData") is not None]
    if kind == "ome" and len(images) == len(dtypes):
        return _repointed(root, images, source, dtypes)
    return _rebuilt(images[0], source, dtypes) if images else None


def _page_count(stored: tifffile.TiffPageSeries) -> int:
    return math.prod(stored.shape) // stored.keyframe.size


def _repointed(
    root: ElementTree.Element,
    images: list[ElementTree.Element],
    source: tifffile.TiffFile,
    dtypes: Sequence[np.dtype],
) -> str:
    """The input's own XML, instrument and annotations included, pointing at the new pages."""
    root.attrib.pop("UUID", None)
    first_page = 0
    for pixels, stored, dtype in zip(images, source.series, dtypes, strict=True):
        kept, *others = pixels.findall("{*}TiffData")
        for reference in others:
            pixels.remove(reference)
        kept.clear()
        kept.attrib.update(IFD=str(first_page), PlaneCount=str(_page_count(stored)))
        first_page += _page_count(stored)
        pixels.attrib.pop("BigEndian", None)
        if dtype != stored.dtype:
            pixels.attrib.pop("SignificantBits", None)
            pixels.set("Type", _PIXEL_TYPES.get(dtype.name, dtype.name))
    # Readers look for a plain <OME> root, so its namespace must stay the default one.
    namespace = root.tag.rpartition("OME")[0]
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace)
    root.set("xmlns", namespace.strip("{}"))
    return '<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, "unicode")


def _rebuilt(
    pixels: ElementTree.Element, source: tifffile.TiffFile, dtypes: Sequence[np.dtype]
) -> str:
    """New XML, for series that do not match the input's images (Micro-Manager's positions)."""
    stated = {key: value for key, value in pixels.items() if key.startswith(_CALIBRATION)}
    names = [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]
    xml = tifffile.OmeXml()
    for stored, dtype in zip(source.series, dtypes, strict=True):
        named = {"Channel": {"Name": names}} if len(names) == stored.sizes.get("channel", 1) else {}
        stored_shape = (_page_count(stored), *stored.keyframe.shaped)
        xml.addimage(dtype, stored.shape, stored_shape, axes=stored.axes, **stated, **named)
    return xml.tostring(declaration=True)
