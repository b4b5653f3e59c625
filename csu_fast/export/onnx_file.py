"""ONNX, with any batch, height and width."""

import logging
import warnings

import onnxruntime
import torch
from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

from csu_fast import __version__
from csu_fast.export.portable import Example, Portable

OPSET = 18


def onnx_bytes(portable: Portable, example: Example) -> bytes:
    """Refuses a graph that ONNX Runtime does not run to the example's result."""
    sizes = ["planes"] * bool(portable.network.context) + ["height", "width"]
    # The exporter talks of PyTorch's internals, and of torchvision's absence.
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            portable,
            (example.for_tracing,),
            input_names=["noisy"],
            output_names=["denoised"],
            dynamic_shapes=({0: "batch"} | dict(enumerate(sizes, 2)),),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    program.model.producer_name, program.model.producer_version = "csu_fast", __version__
    data = program.model_proto.SerializeToString()

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    (result,) = session.run(None, {"noisy": example.noisy})
    if not (error := abs(result - example.denoised).max()) <= example.tolerance:
        raise ValueError(f"the export differs from the model by {error:.3g}, so it was not written")
    return data
