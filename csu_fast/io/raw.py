"""Camera raw data: DNG, and the MATLAB files of the SIDD data set. Both need the `raw` extra."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile

from csu_fast.errors import InputError
from csu_fast.io.image_file import ImageFile, Result, optional_library, with_suffix_added
from csu_fast.io.series import array_series
from csu_fast.io.streams import assembled


class DngFile(ImageFile):
    """The result is the sensor's visible mosaic, in raw counts, as a TIFF."""

    holds_mosaics = True

    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        with path.open("rb") as file, optional_library("rawpy", "raw", path).imread(file) as raw:
            if raw.raw_pattern is None or raw.raw_pattern.shape != (2, 2):
                raise InputError(path, "does not hold a 2×2 Bayer mosaic")
            self.series = [array_series(raw.raw_image_visible.copy(), "YX", str(path))]

    @staticmethod
    def result_names(name: Path) -> tuple[Path, Path]:
        return (with_suffix_added(name, ".tif"),) * 2

    def write(self, target: Path, results: Sequence[Result]) -> None:
        mosaic = assembled(self.series[0], results[0])
        tifffile.imwrite(target, mosaic, photometric="minisblack")


class MatFile(ImageFile):
    """One array: an image, or blocks of them as in SIDD's validation set."""

    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        read = optional_library("pymatreader", "raw", path).read_mat(path)
        variables = {name: value for name, value in read.items() if not name.startswith("__")}
        if len(variables) != 1:
            raise InputError(path, f"must hold one array, not {', '.join(variables) or 'none'}")
        ((self._variable, array),) = variables.items()
        self.series = [array_series(np.asarray(array), axes, str(path))]

    def write(self, target: Path, results: Sequence[Result]) -> None:
        array = assembled(self.series[0], results[0])
        with target.open("wb") as file:
            optional_library("scipy.io", "raw", self.path).savemat(file, {self._variable: array})
