"""Zeiss CZI, through Zeiss's own library. Each scene is a series, with its tiles stitched."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from csu_fast.io import ome
from csu_fast.io.converted import Acquisition, ConvertedFile
from csu_fast.io.image_file import optional_library

_DTYPES = {"Gray8": "u1", "Gray16": "u2", "Gray32Float": "f4"}
_DTYPES |= {"Bgr24": "u1", "Bgr48": "u2", "Bgr96Float": "f4"}
_FRAME_SIDE = 4096


class CziFile(ConvertedFile):
    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        self._czi = optional_library("pylibCZIrw.czi", "czi", path).CziReader(str(path))
        self._xml = ElementTree.fromstring(self._czi.raw_metadata)
        self._hold(list(self._acquisitions()), axes)

    def _acquisitions(self) -> Iterator[Acquisition]:
        czi = self._czi
        stated = {axis: stop for axis, (_, stop) in czi.total_bounding_box_no_pyramid.items()}
        outer = {axis: n for axis, n in stated.items() if axis not in "YX"}
        types, scenes = czi.pixel_types, czi.scenes_bounding_rectangle_no_pyramid
        # One OME image has one pixel type.
        groups = [list(types)] if len(set(types.values())) == 1 else [[c] for c in types]
        for scene, box in (scenes or {None: czi.total_bounding_rectangle_no_pyramid}).items():
            for channels in groups:
                pixel_type = types[channels[0]]
                samples = 3 if pixel_type.startswith("Bgr") else 1
                name = self._xml.find(f".//Scenes/Scene[@Index='{scene}'][@Name]")
                yield Acquisition(
                    self.path.stem if name is None else name.attrib["Name"],
                    outer | {"C": len(channels), "Y": box.h, "X": box.w, "S": samples},
                    np.dtype(_DTYPES[pixel_type]),
                    {"Y": _FRAME_SIDE, "X": _FRAME_SIDE, "S": samples},
                    functools.partial(self._read, scene, box, channels),
                    self._calibration(channels),
                )

    def _read(
        self, scene: int | None, box: Any, channels: list[int], start: dict[str, int]
    ) -> NDArray:
        y, x = start["Y"], start["X"]
        roi = box.x + x, box.y + y, min(_FRAME_SIDE, box.w - x), min(_FRAME_SIDE, box.h - y)
        plane = start | {"C": channels[start.get("C", 0)]}
        pixel_type = self._czi.get_channel_pixel_type(plane["C"])
        return self._czi.read(roi, plane, scene, pixel_type=pixel_type)[..., ::-1]

    def _calibration(self, channels: list[int]) -> dict[str, Any]:
        find, dimensions = self._xml.findtext, "Metadata/Information/Image/Dimensions"
        metres = {a: find(f"Metadata/Scaling/Items/Distance[@Id='{a}']/Value") for a in "XYZ"}
        times = [float(t) for t in find(f"{dimensions}/T/Positions/List/Offsets", "").split()]
        seconds = float(find(f"{dimensions}/T/Positions/Interval/Increment") or ome.step_of(times))
        names = [c.get("Name", "") for c in self._xml.iterfind(f"{dimensions}/Channels/Channel")]
        return ome.calibration(
            {axis: 1e6 * float(size or 0) for axis, size in metres.items()},
            seconds,
            [names[c] for c in channels if c < len(names)],
        )

    def close(self) -> None:
        super().close()
        self._czi.close()
