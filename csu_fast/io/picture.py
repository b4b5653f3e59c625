"""What PNG and JPEG share."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image

from csu_fast.io.image_file import ImageFile, Result
from csu_fast.io.series import Series
from csu_fast.io.streams import assembled


class PictureFile(ImageFile):
    """One image, decoded whole. Its result is a PNG, or a TIFF if it is float32."""

    def _hold(self, image: NDArray, axes: str | None, stated: dict[Any, Any]) -> None:
        """`stated` is Pillow's `info`."""
        self._stated = stated
        self._samples = image.shape[2] if image.ndim == 3 else 1
        axes = axes or "YXS"[: image.ndim]
        alpha = int(self._samples in (2, 4) and axes.endswith("S"))
        self.series = [
            Series(str(self.path), axes, image.shape, image.dtype, image.__getitem__, alpha)
        ]

    @abstractmethod
    def _write_png(self, target: Path, image: NDArray) -> None: ...

    def write(self, target: Path, results: Sequence[Result]) -> None:
        image = assembled(self.series[0], results[0])
        if image.dtype.kind != "f":
            self._write_png(target, image)
            return
        exif = Image.Exif()
        exif.load(self._stated.get("exif", b""))
        orientation = ExifTags.Base.Orientation
        tifffile.imwrite(
            target,
            image,
            photometric="rgb" if self._samples >= 3 else "minisblack",
            planarconfig="contig" if image.ndim == 3 else None,
            extrasamples=["unassalpha"] if self._samples in (2, 4) else None,
            resolution=self._stated.get("dpi"),
            iccprofile=self._stated.get("icc_profile"),
            extratags=[(orientation, "H", 1, exif[orientation], True)]
            if orientation in exif
            else [],
        )
