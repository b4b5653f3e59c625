"""The whole command, from a folder of TIFFs to a folder of TIFFs."""

import subprocess
import sys

import numpy as np
import pytest
import tifffile

import csu_fast
from benchmarks import datasets
from tests.helpers import ROOT


@pytest.fixture
def job(benchmark, note, tmp_path):
    def run(pairs, *options):
        noisy_folder, out = tmp_path / "noisy", tmp_path / "out"
        noisy_folder.mkdir()
        for name, (noisy, _) in pairs.items():
            tifffile.imwrite(noisy_folder / f"{name}.tif", noisy)
        command = [sys.executable, "-m", "csu_fast", "denoise", noisy_folder, "-o", out, *options]
        benchmark.group = "whole job"
        benchmark.pedantic(subprocess.run, (command,), {"check": True, "cwd": ROOT})
        before = [datasets.psnr(noisy, truth) for noisy, truth in pairs.values()]
        after = [datasets.psnr(tifffile.imread(out / f"{n}.tif"), p[1]) for n, p in pairs.items()]
        note(
            input_db=round(np.mean(before), 2),
            result_db=round(np.mean(after), 2),
            steps=csu_fast.load(out / "csu-fast" / "model.safetensors", "cpu").config["steps"],
        )

    return run


@pytest.mark.parametrize("name", ["set12", "fmd_confocal", "kodak"])
def test_public_data_in_a_minute(name, shared, job):
    job(datasets.PUBLIC[name](shared), "--time", "60", "--device", "cpu")


def test_generated_data_with_the_default_budget(device, job):
    job(datasets.generated(), "--device", device)
