"""What the tests of formats share."""

import numpy as np
import tifffile

from csu_fast.io.formats import open_image
from csu_fast.io.image_file import Result


def noise(*shape, dtype=np.uint16):
    return np.random.default_rng(0).normal(120, 15, shape).astype(dtype)


def pixels(path, **options):
    with open_image(path, **options) as file:
        return [series.read(()) for series in file.series]


def halved(path, dtype=None, **options):
    """Writes a result whose values are half the input's, as the command would. Gives its path."""
    with open_image(path, **options) as file:
        results = [_halved(series, np.dtype(dtype or series.dtype)) for series in file.series]
        target = path.parent / "out" / type(file).result_names(path)[dtype is not None].name
        target.parent.mkdir(exist_ok=True)
        file.write(target, results)
    return target


def _halved(series, dtype):
    return Result(dtype, ((block.pixels // 2).astype(dtype) for block in series.blocks()))


def ome_pixels(path):
    """The Pixels element of each image, as a dict."""
    with tifffile.TiffFile(path) as tiff:
        images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
    return [image["Pixels"] for image in (images if isinstance(images, list) else [images])]


def channel_names(stated):
    channels = stated.get("Channel", [])
    return [one.get("Name") for one in (channels if isinstance(channels, list) else [channels])]


def _calibration(tiff):
    page, imagej = tiff.pages[0], tiff.imagej_metadata or {}
    if tiff.series[0].kind in ("ome", "mmstack"):
        stated = ome_pixels(tiff.filehandle.path)[0]
        steps = {k: v for k, v in stated.items() if k.startswith(("Physical", "TimeIncrement"))}
        return page.resolution, steps, channel_names(stated)
    return page.resolution, page.resolutionunit if "XResolution" in page.tags else None, imagej


def assert_alike(original, result, dtype=None):
    with tifffile.TiffFile(original) as before, tifffile.TiffFile(result) as after:
        assert [
            (s.axes, s.shape, dtype or s.dtype) for one in before.series for s in one.levels
        ] == [(s.axes, s.shape, s.dtype) for one in after.series for s in one.levels]
        for wanted, got in zip(_calibration(before), _calibration(after), strict=True):
            if wanted is not None:
                np.testing.assert_equal(got, wanted)
