"""JPEG. Its result is a PNG, since compressing it lossily again would lose more."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin

from csu_fast.io.image_file import with_suffix_added
from csu_fast.io.picture import PictureFile
from csu_fast.io.series import check_size


class JpegFile(PictureFile):
    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        with JpegImagePlugin.JpegImageFile(path) as picture:
            check_size(path, (picture.height, picture.width, picture.layers))
            kept = ["dpi", "exif"] + ["icc_profile"] * (picture.mode != "CMYK")
            stated = {key: picture.info[key] for key in kept if key in picture.info}
            image = np.asarray(picture.convert("RGB") if picture.mode == "CMYK" else picture)
        self._hold(image, axes, stated)

    @staticmethod
    def result_names(name: Path) -> tuple[Path, Path]:
        return with_suffix_added(name, ".png"), with_suffix_added(name, ".tif")

    def _write_png(self, target: Path, image: NDArray) -> None:
        Image.fromarray(image).save(target, "PNG", compress_level=3, **self._stated)
