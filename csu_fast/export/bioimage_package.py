"""A BioImage.IO package, with ONNX and TorchScript weights: each program reads one or the other."""

import hashlib
import io
import json
import warnings
import zipfile

import numpy as np
import torch
from numpy.typing import NDArray

from csu_fast import __version__
from csu_fast.export.onnx_file import OPSET, onnx_bytes
from csu_fast.export.portable import Example, Portable, tile_halo
from csu_fast.noise.stacks import CONTEXT

_README = """# csu_fast denoiser

Exported by csu_fast {version}. It takes raw intensities and gives raw intensities, so add no
normalisation. {scaling}

## Validation

The test input is a generated image, and the test output is csu_fast's own result for it. They show
that the model runs as it should, not that it suits your images: use it on images like those that it
learnt from, and compare its results with the originals.
"""
_MEASURES = "It measures the noise of each image or tile that it is given, so use large tiles."
_FIXED = "Its scale is fixed, so give it images on the scale that it was exported for."


def package_bytes(portable: Portable, example: Example) -> bytes:
    scaling = _MEASURES if portable.measures else _FIXED
    with warnings.catch_warnings(action="ignore"):  # of branches, which the example settles
        traced = torch.jit.trace(portable, example.for_tracing)
    files = {
        "weights.onnx": onnx_bytes(portable, example),
        "weights.pt": traced.save_to_buffer(),
        "noisy.npy": _npy(example.noisy),
        "denoised.npy": _npy(example.denoised),
        "README.md": _README.format(version=__version__, scaling=scaling).encode(),
    }
    sources = {
        name: {"source": name, "sha256": hashlib.sha256(data).hexdigest()}
        for name, data in files.items()
    }
    description = _describe(portable, example, sources)
    files["rdf.yaml"] = json.dumps(description, indent=2).encode()  # JSON is YAML too
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as package:
        for name, data in files.items():
            package.writestr(name, data)
    return buffer.getvalue()


def _npy(array: NDArray) -> bytes:
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def _describe(
    portable: Portable, example: Example, sources: dict[str, dict[str, str]]
) -> dict[str, object]:
    network = portable.network
    names = ["intensity"] if network.channels == 1 else ["red", "green", "blue"]
    leading: list[dict[str, object]] = [
        {"type": "batch"},
        {"type": "channel", "channel_names": names},
    ]
    inputs, outputs = [*leading], [*leading]
    spaces = {"z": (max(CONTEXT), 1)} if network.context else {}
    spaces |= dict.fromkeys("yx", (tile_halo(network), network.alignment))
    for axis, (reach, step) in spaces.items():
        size = {"min": max(2 * reach, 2) + step, "step": step}
        same = {"tensor_id": "noisy", "axis_id": axis}
        inputs.append({"type": "space", "id": axis, "size": size})
        outputs.append(
            {"type": "space", "id": axis, "size": same} | ({"halo": reach} if reach else {})
        )
    tolerance = {"absolute_tolerance": example.tolerance, "relative_tolerance": 0}
    return {
        "type": "model",
        "format_version": "0.5.12",
        "name": "csu_fast denoiser",
        "description": "Removes noise. Takes and gives raw intensities.",
        "documentation": sources["README.md"],
        "tags": ["denoising"],
        "inputs": [{"id": "noisy", "axes": inputs, "test_tensor": sources["noisy.npy"]}],
        "outputs": [{"id": "denoised", "axes": outputs, "test_tensor": sources["denoised.npy"]}],
        "weights": {
            "torchscript": {
                **sources["weights.pt"],
                "pytorch_version": torch.__version__.partition("+")[0],
            },
            "onnx": {**sources["weights.onnx"], "opset_version": OPSET, "parent": "torchscript"},
        },
        "config": {"bioimageio": {"reproducibility_tolerance": [tolerance]}},
    }
