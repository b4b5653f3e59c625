"""PNG, 8 or 16 bits."""

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import imagecodecs
import tifffile

from csu_fast.errors import InputError
from csu_fast.io.image_file import ImageFile, Result
from csu_fast.io.series import Series, check_block_size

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


class PngFile(ImageFile):
    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        data = path.read_bytes()
        if not imagecodecs.png_check(data):
            raise InputError(path, "is not a PNG file")
        width, height, bits = struct.unpack_from(">IIB", data, 16)
        check_block_size(path, (height, width))
        image = imagecodecs.png_decode(data)
        if bits == 1:
            raise InputError(path, "a 1-bit image holds no intensities")
        self._metadata = b"".join(_metadata_chunks(data))
        axes = axes or "YXS"[: image.ndim]
        self._alpha = int(image.ndim == 3 and image.shape[2] in (2, 4))
        alpha = self._alpha if axes.endswith("S") else 0
        self.series = [
            Series(str(path), axes, image.shape, image.dtype, lambda _: image, image.ndim, alpha)
        ]

    @staticmethod
    def result_names(name: Path) -> tuple[Path, Path]:
        return name, name.with_name(f"{name.name}.tif")

    def write(self, target: Path, results: Sequence[Result]) -> None:
        (image,) = results[0].blocks
        if image.dtype.kind == "f":
            colour = image.ndim == 3 and image.shape[2] >= 3
            tifffile.imwrite(
                target,
                image,
                photometric="rgb" if colour else "minisblack",
                planarconfig="contig" if image.ndim == 3 else None,
                extrasamples=["unassalpha"] * self._alpha or None,
            )
        else:
            data = bytes(imagecodecs.png_encode(image, level=3))
            target.write_bytes(data[:_HEADER_BYTES] + self._metadata + data[_HEADER_BYTES:])
