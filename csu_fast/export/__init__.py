"""Models for other programs: ONNX files and BioImage.IO packages. Needs the `export` extra."""

import importlib.util
import os

_LIBRARIES = ["onnxscript", "onnxruntime"]
if _missing := [name for name in _LIBRARIES if importlib.util.find_spec(name) is None]:
    raise ImportError(
        f"exporting needs {', '.join(_missing)}: install csu_fast with its export extra, as in"
        " pip install '.[export]'"
    )
# Checking an export should send nothing anywhere. ONNX Runtime reads this when it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from csu_fast.export.writing import export  # noqa: E402

__all__ = ["export"]
