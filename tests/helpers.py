import os
import subprocess
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parent.parent
SHARED_DATA = ROOT.parent / "shared" / "data"
LAYOUTS = ["contiguous", "channels_last", "strided", "transposed"]


def run(*command, cwd, **environment):
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | environment,
        text=True,
        capture_output=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def laid_out(tensor, layout):
    """The same values with other strides."""
    if layout == "channels_last":
        return tensor.contiguous(memory_format=torch.channels_last)
    if layout == "transposed":
        return tensor.mT.contiguous().mT
    if layout == "strided":
        n, c, h, w = tensor.shape
        room = tensor.new_full((n, c + 1, h + 2, 2 * w + 1), torch.nan)
        return room[:, 1:, 1:-1, 1::2].copy_(tensor)
    return tensor.contiguous()


def rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def gain_in_db(noisy, result, truth):
    return 20 * np.log10(rms(noisy - truth) / rms(result - truth))


def same_weights(first, second):
    return first.networks.keys() == second.networks.keys() and all(
        torch.equal(value, second.networks[kind].state_dict()[key])
        for kind, network in first.networks.items()
        for key, value in network.state_dict().items()
    )
