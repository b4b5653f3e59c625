"""Leica LIF. Each image of the project, and each tile of a mosaic, is a series."""

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from csu_fast.errors import InputError
from csu_fast.io import ome
from csu_fast.io.converted import Acquisition, ConvertedFile
from csu_fast.io.image_file import optional_library

_WAVELENGTHS = "λ", "Λ"  # of emission and of excitation
_CHANNELS = "Data/Image/ImageDescription/Channels/ChannelDescription"


def _renamed_axes(image: Any) -> dict[str, str]:
    """Our letter for each of the image's own. It is empty for what is no 2-D image."""
    if image.is_flim or "X" not in image.sizes:
        return {}
    letters = {axis: axis for axis in image.sizes}
    if "Y" not in letters:  # an XZ or XT scan
        if not (scanned := [axis for axis in letters if axis in ("Z", "T")]):
            return {}
        letters[scanned[-1]] = "Y"
    if "C" not in letters and (sweeps := [axis for axis in letters if axis in _WAVELENGTHS]):
        letters[sweeps[0]] = "C"
    return letters


def _acquisition(image: Any, letters: dict[str, str]) -> Acquisition:
    own = {ours: theirs for theirs, ours in letters.items()}
    in_frame = image.frames.frame_sizes

    def read(start: dict[str, int]) -> NDArray:
        return image.frame(
            **{own[axis]: at for axis, at in start.items() if own[axis] not in in_frame}
        )

    steps = {axis: ome.step_of(places) for axis, places in image.coords.items() if axis in "XYZT"}
    microns = {letters[a]: 1e6 * step for a, step in steps.items() if a != "T"}
    if own.get("C") in _WAVELENGTHS:
        names = [f"{1e9 * metres:g} nm" for metres in image.coords.get(own["C"], [])]
    else:
        channels = sorted(
            image.xml_element.iterfind(_CHANNELS), key=lambda c: int(c.get("BytesInc"))
        )
        names = [channel.get("LUTName") for channel in channels]
    return Acquisition(
        image.path,
        {letters[axis]: n for axis, n in image.sizes.items()},
        image.dtype,
        {letters[axis]: n for axis, n in in_frame.items()},
        read,
        ome.calibration(microns, steps.get("T", 0) if "T" in own else 0, names),
    )


class LifFile(ConvertedFile):
    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        self._lif = optional_library("liffile", "lif", path).LifFile(path)
        try:
            images = [(image, _renamed_axes(image)) for image in self._lif.images]
            self.left_out = tuple(image.path for image, letters in images if not letters)
            usable = [(image, letters) for image, letters in images if letters]
            if not usable:
                raise InputError(path, "holds no image")
            blocks = [image.memory_block for image, _ in usable]
            if any(not 0 <= b.offset <= path.stat().st_size - b.size for b in blocks):
                raise InputError(path, "is cut short: its pixels run past the end of the file")
            self._hold([_acquisition(*one) for one in usable], axes)
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        super().close()
        self._lif.close()
