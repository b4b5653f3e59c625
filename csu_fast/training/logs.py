"""The training curve in files, as it grows."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path

from csu_fast.io.partials import replacing

Point = tuple[str, int, float]  # the stage, the step and the mean loss since the last point
File = str | os.PathLike[str]


class Logs:
    def __init__(self, table: File | None = None, tensorboard: File | None = None) -> None:
        self._table, self._board, self._sent = table, None, 0
        if tensorboard is not None:
            try:
                from torch.utils.tensorboard import SummaryWriter
            except ImportError as error:
                raise ValueError("logging for TensorBoard needs the tensorboard extra") from error
            self._board = SummaryWriter(os.fspath(tensorboard))

    def write(self, curve: Sequence[Point]) -> None:
        """Takes the whole curve, so that a resumed run leaves no step twice."""
        if self._table is not None:
            with replacing(Path(self._table)) as partial, partial.open("w", newline="") as file:
                csv.writer(file).writerows([("stage", "step", "loss"), *curve])
        if self._board is not None:
            for stage, step, loss in curve[self._sent :]:
                self._board.add_scalar(f"loss/{stage}", loss, step)
            self._board.flush()
        self._sent = len(curve)
