"""OME-XML for a result: its input's own where it has one, or else new."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

_PIXEL_TYPES = {"float32": "float", "float64": "double", "bool": "bit"}
_CALIBRATION = ("PhysicalSize", "TimeIncrement")


class Image(NamedTuple):
    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype
    metadata: dict[str, Any]


def step_of(places: Sequence[float]) -> float:
    """The mean distance between them, or 0 if there is none."""
    return abs(float(places[-1] - places[0])) / (len(places) - 1) if len(places) > 1 else 0


def calibration(
    microns: dict[str, float], seconds: float = 0, channels: Sequence[str] = ()
) -> dict[str, Any]:
    """An `Image`'s metadata, in OME's default units. A step of 0 is one that is not known."""
    steps = {f"PhysicalSize{axis}": size for axis, size in microns.items()}
    known = {
        key: float(step) for key, step in (steps | {"TimeIncrement": seconds}).items() if step > 0
    }
    return known | {"Channel": {"Name": list(channels)}}


def describe(images: Sequence[Image]) -> str:
    """New XML, for a file that holds the planes of these images in turn."""
    xml = tifffile.OmeXml()
    for axes, shape, dtype, metadata in images:
        sizes = dict(zip(axes, shape, strict=True))
        samples = sizes.get("S", 1)
        separate, contiguous = (1, samples) if axes.endswith("S") else (samples, 1)
        page = separate, 1, sizes["Y"], sizes["X"], contiguous
        if len(metadata.get("Channel", {}).get("Name", ())) != sizes.get("C", 1):
            metadata = {key: value for key, value in metadata.items() if key != "Channel"}
        stored = math.prod(shape) // math.prod(page), *page
        xml.addimage(dtype, shape, stored, axes=axes, **metadata)
    return xml.tostring(declaration=True)


def stated_calibration(xml: str) -> dict[str, Any]:
    """That of the first image."""
    pixels = ElementTree.fromstring(xml).find("{*}Image/{*}Pixels")
    if pixels is None:
        return {}
    names = [channel.get("Name", "") for channel in pixels.iterfind("{*}Channel")]
    stated = {key: value for key, value in pixels.items() if key.startswith(_CALIBRATION)}
    return calibration({}, channels=names) | stated


def companion_of(xml: str, folder: Path) -> Path | None:
    """The XML file that describes a set, if `xml` is a member's pointer to one that exists."""
    pointer = ElementTree.fromstring(xml).find("{*}BinaryOnly")
    path = folder / ("" if pointer is None else pointer.attrib["MetadataFile"])
    return path if path.suffix.lower() in (".ome", ".xml") and path.is_file() else None


def repointed(
    xml: str, folder: Path, page_counts: Sequence[int], dtypes: Sequence[np.dtype]
) -> str:
    """The input's own XML, instrument and annotations included, pointing at one file's pages."""
    root = ElementTree.fromstring(xml)
    for image in root.findall("{*}Image"):
        references = image.findall("{*}Pixels/{*}TiffData")
        if references and not any(_is_at_hand(one, root, folder) for one in references):
            root.remove(image)  # another position of the experiment
    images = [p for p in root.iterfind("{*}Image/{*}Pixels") if p.find("{*}TiffData") is not None]
    if len(images) != len(dtypes):
        raise ValueError(f"its OME-XML lists {len(images)} images, but {len(dtypes)} can be read")
    root.attrib.pop("UUID", None)
    first_page = 0
    for pixels, count, dtype in zip(images, page_counts, dtypes, strict=True):
        kept, *others = pixels.findall("{*}TiffData")
        dropped = set(others)
        pixels[:] = [child for child in pixels if child not in dropped]
        kept.clear()
        kept.attrib.update(IFD=str(first_page), PlaneCount=str(count))
        first_page += count
        _retype(pixels, dtype)
    return _text(root)


def retyped(xml: str, dtypes: Sequence[np.dtype]) -> str:
    root = ElementTree.fromstring(xml)
    for pixels, dtype in zip(root.iterfind("{*}Image/{*}Pixels"), dtypes, strict=False):
        _retype(pixels, dtype)
    return _text(root)


def _is_at_hand(reference: Element, root: Element, folder: Path) -> bool:
    file = reference.find("{*}UUID")
    if file is None or file.text == root.get("UUID"):
        return True
    return (folder / file.get("FileName", "")).is_file()


def _retype(pixels: Element, dtype: np.dtype) -> None:
    name = _PIXEL_TYPES.get(dtype.name, dtype.name)
    if pixels.get("Type") != name:
        pixels.attrib.pop("SignificantBits", None)
        pixels.set("Type", name)


def _text(root: Element) -> str:
    # Readers look for a plain <OME> root, so its namespace must stay the default one.
    namespace = root.tag.rpartition("OME")[0]
    for element in root.iter():
        element.tag = element.tag.removeprefix(namespace)
    root.set("xmlns", namespace.strip("{}"))
    return '<?xml version="1.0" encoding="UTF-8"?>' + ElementTree.tostring(root, "unicode")
