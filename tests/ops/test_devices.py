"""Choosing a device, and PyTorch's flags for precision."""

import pytest
import torch

from csu_fast.inference.devices import predicting, resolve_device
from csu_fast.ops.precision import exact_float32, setting

CPU = torch.device("cpu")


@pytest.mark.parametrize(("count", "rank", "index"), [(4, "2", 2), (1, "2", 0), (4, None, 3)])
def test_a_process_takes_a_gpu_that_it_can_see(count, rank, index, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    if rank:
        monkeypatch.setenv("LOCAL_RANK", rank)
    assert resolve_device("auto") == torch.device("cuda", index)


def test_prediction_takes_a_caller_who_has_set_a_precision():
    cudnn = torch.backends.cudnn
    with setting(cudnn.conv, "fp32_precision", "ieee"), predicting(CPU):
        assert cudnn.deterministic
    assert not cudnn.deterministic


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize(
    ("name", "flags", "reduced"),
    [
        ("cuda", torch.backends.cudnn.conv, "tf32"),
        ("cuda", torch.backends.cuda.matmul, "tf32"),
        ("cpu", torch.backends.mkldnn.matmul, "bf16"),
    ],
)
def test_reduced_precision_is_suspended_and_given_back(name, flags, reduced):
    with setting(flags, "fp32_precision", reduced):
        with exact_float32(torch.device(name)):
            assert flags.fp32_precision == "ieee"
        assert flags.fp32_precision == reduced
