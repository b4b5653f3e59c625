"""tifffile logs a broken page chain or a short strip, then carries on with what is left."""

import contextlib
import contextvars
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tifffile

from csu_fast.errors import InputError

# Other tags hold no pixels or axes, and the missing files of a set are counted apart.
_HARMLESS = re.compile("TiffTag|OME series failed to read")
_BAD_DESCRIPTION = re.compile("TiffTag 270 .*invalid value offset")
_reports: contextvars.ContextVar[list[str]] = contextvars.ContextVar("reports")


def _collect(record: logging.LogRecord) -> bool:
    if (reports := _reports.get(None)) is None:
        return True
    message = record.getMessage()
    is_damage = record.levelno >= logging.ERROR and not _HARMLESS.search(message)
    if is_damage or _BAD_DESCRIPTION.search(message):
        reports.append(message.rpartition("> ")[2])
    return False


@contextlib.contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Silences tifffile in this thread, and raises afterwards if it found damage."""
    tifffile.logger().addFilter(_collect)
    token = _reports.set(reports := list[str]())
    try:
        with np.errstate(all="ignore"):  # vendors write 0/0 for what they do not know
            yield
    finally:
        _reports.reset(token)
    if reports:
        raise InputError(path, f"is damaged or cut short ({reports[0]})")
