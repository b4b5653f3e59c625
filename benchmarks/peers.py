"""Other ways to run a module, each with its best settings. Needs the `peers` extra.

A set-up takes a module and an example input, and returns a function of that input.
"""

import copy
import functools
import os
import sys
import warnings

import torch

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def _torch(precision, channels_last=True, compiled=False):
    def set_up(module, example):
        layout = torch.channels_last if channels_last else torch.contiguous_format
        module = copy.deepcopy(module).to(memory_format=layout)
        # Prediction can hold its weights in bfloat16. Training needs float32 ones, and autocast.
        autocast = precision == "bf16" and module.training
        dtype = torch.bfloat16 if precision == "bf16" and not autocast else torch.float32
        module.to(dtype)
        forward = module
        if compiled:
            torch.compiler.reset()
            forward = torch.compile(module, options={"freezing": not module.training})

        def run(images):
            with torch.autocast("cpu", enabled=autocast):
                return forward(images.to(dtype, memory_format=layout)).float()

        run.parameters = module.parameters
        return run

    return set_up


@functools.lru_cache(1)
def _onnx(module, example):
    with warnings.catch_warnings(action="ignore"):
        exported = torch.onnx.export(module, (example,), input_names=["images"], verbose=False)
    return exported.model_proto.SerializeToString()


def _openvino(precision):
    def set_up(module, example):
        sys.modules["openvino_telemetry"] = None  # or importing OpenVINO reports to Intel
        import openvino

        core = openvino.Core()
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        }
        model = core.compile_model(core.read_model(_onnx(module, example)), "CPU", settings)
        request = model.create_infer_request()

        def run(images):
            outputs = request.infer([images.numpy()], share_inputs=True, share_outputs=True)
            return torch.from_numpy(outputs[0])

        return run

    return set_up


def _onnx_runtime(module, example):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    runtime = onnxruntime.InferenceSession(_onnx(module, example), options)
    return lambda images: torch.from_numpy(runtime.run(None, {"images": images.numpy()})[0])


TRAINERS = {
    "eager fp32": _torch("fp32", channels_last=False),
    "channels-last fp32": _torch("fp32"),
    "channels-last bf16": _torch("bf16"),
    "compile fp32": _torch("fp32", compiled=True),
    "compile bf16": _torch("bf16", compiled=True),
}
PREDICTORS = TRAINERS | {
    "OpenVINO fp32": _openvino("f32"),
    "OpenVINO bf16": _openvino("bf16"),
    "ONNX Runtime fp32": _onnx_runtime,
}
