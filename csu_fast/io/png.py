"""PNG, 8 or 16 bits."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from csu_fast.errors import InputError
from csu_fast.io.image_file import with_suffix_added
from csu_fast.io.palette import is_display_lut
from csu_fast.io.picture import PictureFile
from csu_fast.io.series import check_size

_HEADER_BYTES = 33  # the signature and the IHDR chunk
_KEPT_CHUNKS = b"pHYs gAMA cHRM sRGB iCCP eXIf tEXt zTXt iTXt".split()


def _metadata_chunks(data: bytes) -> Iterator[bytes]:
    """Pixel size, colour space and text, which the encoder would drop."""
    start = _HEADER_BYTES
    while start + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        if kind in _KEPT_CHUNKS:
            yield data[start : start + length + 12]
        start += length + 12


def _display_lut(picture: Image.Image) -> NDArray | None:
    if picture.mode != "P" or "transparency" in picture.info:
        return None
    colours = np.array(picture.getpalette(), np.uint8).reshape(-1, 3)
    # A few colours make a drawing, however they are ordered.
    return colours if len(colours) > 16 and is_display_lut(colours, 255) else None


class PngFile(PictureFile):
    """Pillow reads the header and palettes, but it would cut 16-bit colour to 8 bits."""

    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        data = path.read_bytes()
        picture = PngImagePlugin.PngImageFile(io.BytesIO(data))
        check_size(path, (picture.height, picture.width, len(picture.getbands())))
        if picture.mode == "1":
            raise InputError(path, "a 1-bit image holds no intensities")
        if picture.is_animated:
            raise InputError(path, "is an animation; save its frames as a TIFF stack")
        self._lut, self._metadata = _display_lut(picture), b"".join(_metadata_chunks(data))
        image = imagecodecs.png_decode(data) if self._lut is None else np.asarray(picture)
        self._hold(image, axes, picture.info)

    @staticmethod
    def result_names(name: Path) -> tuple[Path, Path]:
        return name, with_suffix_added(name, ".tif")

    def _write_png(self, target: Path, image: NDArray) -> None:
        if self._lut is None:
            data = bytes(imagecodecs.png_encode(image, level=3))
        else:
            picture, encoded = Image.fromarray(np.minimum(image, len(self._lut) - 1)), io.BytesIO()
            picture.putpalette(self._lut.tobytes())
            picture.save(encoded, "PNG")
            data = encoded.getvalue()
        target.write_bytes(data[:_HEADER_BYTES] + self._metadata + data[_HEADER_BYTES:])
