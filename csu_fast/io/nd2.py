"""Nikon ND2. Each stage position is a series."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from csu_fast.io import ome
from csu_fast.io.converted import Acquisition, ConvertedFile
from csu_fast.io.image_file import optional_library

_MOST_MAPPED_BYTES = 2**27


class Nd2File(ConvertedFile):
    def __init__(self, path: Path, axes: str | None) -> None:
        super().__init__(path, axes)
        self._nd2 = optional_library("nd2", "nd2", path).ND2File(path)
        self._mapped_bytes = 0
        try:
            sizes = {"Y": 1, "X": 1} | dict(self._nd2.sizes)
            frame = {axis: n for axis, n in sizes.items() if axis in "CYXS"}
            self._loops = {axis: n for axis, n in sizes.items() if axis not in frame}
            whole = Acquisition(
                path.stem, sizes, self._nd2.dtype, frame, self._read, self._calibration()
            )
            self._hold([whole], axes)
        except Exception:
            self.close()
            raise

    def _frame_number(self, start: dict[str, int]) -> int:
        place = [start.get(axis, 0) for axis in self._loops]
        return int(np.ravel_multi_index(place, tuple(self._loops.values()))) if place else 0

    def _read(self, start: dict[str, int]) -> NDArray:
        if self._mapped_bytes > _MOST_MAPPED_BYTES:
            # The library maps the file, and what it has read stays resident until it closes.
            self._nd2.close()
            self._nd2.open()
            self._mapped_bytes = 0
        frame = self._nd2.read_frame(self._frame_number(start)).copy()
        self._mapped_bytes += frame.nbytes
        if self._nd2.is_rgb and not self._nd2.is_legacy:  # stored as BGR, and handed on so
            frame[..., :3] = frame[..., 2::-1]
        return frame

    def _calibration(self) -> dict[str, Any]:
        if self._nd2.is_legacy:  # whose metadata the library gives unparsed
            return {}
        channels = self._nd2.metadata.channels
        volume = channels[0].volume
        stated = zip("XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True)
        microns = {axis: size for axis, size, is_known in stated if is_known}
        return ome.calibration(microns, self._interval(), [c.channel.name for c in channels])

    def _interval(self) -> float:
        """In seconds: as it was set, or as measured if the frames came as fast as they could."""
        for loop in self._nd2.experiment:
            if loop.type == "TimeLoop" and loop.parameters.periodMs > 0:
                return loop.parameters.periodMs / 1000
        if (steps := self._loops.get("T", 1) - 1) == 0:
            return 0
        first, last = (
            self._nd2.frame_metadata(self._frame_number({"T": t})).channels[0].time.relativeTimeMs
            for t in (0, steps)
        )
        return (last - first) / steps / 1000

    def close(self) -> None:
        super().close()
        self._nd2.close()
