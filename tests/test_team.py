"""Two real processes, started by torchrun."""

import csv
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import tifffile
import torch
import zarr

import csu_fast
from csu_fast.training import lessons
from tests.helpers import ROOT, run, same_weights

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
LAUNCHER = sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
TWO = *LAUNCHER, "--nproc-per-node=2"

# Keeps the gradient of each stage's first step, as the optimiser sees it.
GRADIENTS = """
import sys, numpy, torch, csu_fast
from csu_fast import team
from csu_fast.training.optimiser import Optimiser
team.join(torch.device("cpu"))
kept, clip = [], Optimiser._clip
Optimiser._clip = lambda self: (kept.append(self.gradient.clone()), clip(self))
noisy = numpy.load(sys.argv[1])
for settings in {}, {"method": "nbr", "cyclic_shift": "paper"}:
    csu_fast.train(noisy, steps=2, teacher_share=0.5, batch=2 // team.size(), **settings)
if team.leads():
    torch.save(kept, sys.argv[2])
"""


def test_the_gradient_is_one_processs_on_the_same_global_batch(scene, tmp_path):
    noisy = scene[0].astype(np.float32)
    noisy[50:90, 20:150] = np.nan  # so that patches count unequally
    np.save(tmp_path / "noisy.npy", noisy)
    (script := tmp_path / "gradients.py").write_text(GRADIENTS)
    for name, launcher in ("one", [sys.executable]), ("two", TWO):
        run(*launcher, script, tmp_path / "noisy.npy", tmp_path / name, cwd=ROOT, **ONE_THREAD)
    one, two = (torch.load(tmp_path / name, weights_only=True) for name in ("one", "two"))
    assert len(one) == 4
    for alone, together in zip(one, two, strict=True):
        assert (alone - together).norm() < 1e-2 * alone.norm()


@pytest.fixture
def folder(scene, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(3):
        tifffile.imwrite(tmp_path / f"in/{number}.tif", np.rot90(scene[0], number))
    return tmp_path / "in"


def test_files_are_split_and_give_one_processs_results(folder, cli, tmp_path):
    two, one = tmp_path / "two", tmp_path / "one"
    run(*TWO, "-m", "csu_fast", "denoise", folder, "-o", two, "--time", 1, cwd=ROOT, **ONE_THREAD)
    assert len(list((two / "csu-fast/done").iterdir())) == 2  # each process wrote some
    model = two / "csu-fast/model.safetensors"
    assert {one["series"] for one in csu_fast.load(model).noise} == {"0.tif", "1.tif", "2.tif"}
    assert cli("denoise", folder, "-o", one, "--model", model).exit_code == 0
    for path in folder.iterdir():
        alone, together = (tifffile.imread(out / path.name).astype(int) for out in (one, two))
        assert abs(alone - together).max() <= 1


def test_one_zarr_is_split_by_chunk(scene, model, model_file, tmp_path):
    stack = np.stack([np.rot90(scene[0], turns) for turns in range(5)]).astype(np.float32)
    axes = [{"name": name, "type": "time" if name == "t" else "space"} for name in "tyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1]}]}
    group = zarr.create_group(tmp_path / "in.zarr", zarr_format=2)
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": [level]}]
    group.create_array("0", data=stack, chunks=(1, 96, 96))
    arguments = "denoise", tmp_path / "in.zarr", "-o", tmp_path / "out", "--model", model_file
    run(*TWO, "-m", "csu_fast", *arguments, cwd=ROOT, **ONE_THREAD)
    result = zarr.open(tmp_path / "out/in.zarr")["0"][:]
    np.testing.assert_allclose(result, model.predict(stack), atol=0.01)


def test_a_killed_worker_resumes_to_the_same_model(folder, tmp_path):
    (script := tmp_path / "eager_to_save.py").write_text(
        "from csu_fast.training import loop\n"
        "loop._SECONDS_BETWEEN_CHECKPOINTS = 0.1\n"
        "import csu_fast.__main__\n"
    )

    def command(name):
        train = "train", folder, "-o", tmp_path / name, "--steps=300", "--set=batch=1"
        return list(map(str, [*TWO, "--max-restarts=1", script, *train]))

    run(*command("whole"), cwd=ROOT, **ONE_THREAD)
    with subprocess.Popen(
        command("broken"), cwd=ROOT, env=os.environ | ONE_THREAD, stderr=subprocess.PIPE, text=True
    ) as launcher:
        while not (tmp_path / "broken.checkpoint.safetensors").exists() and launcher.poll() is None:
            time.sleep(0.01)
        psutil.Process(launcher.pid).children()[-1].kill()
        said = launcher.communicate(timeout=120)[1]
    assert launcher.returncode == 0, said
    assert "Continuing from" in said
    assert same_weights(*(csu_fast.load(tmp_path / name) for name in ("whole", "broken")))


def test_data_beyond_one_pool_comes_in_rounds_that_resume(scene, tmp_path, monkeypatch):
    monkeypatch.setitem(lessons._MOST_POOL_VALUES, "cpu", 2 * 48**2)
    data, pools, draw = (
        [scene[0][n : n + 48, :48] for n in range(0, 144, 12)],
        [],
        lessons.draw_pool,
    )
    monkeypatch.setattr(lessons, "draw_pool", lambda *a: pools.append(draw(*a)) or pools[-1])
    whole = csu_fast.train(data, steps=50, patch=32)
    assert len({group.source for pool in pools for group, _ in pool.groups}) > 2

    def interrupt(_, spent):
        if spent == 0.4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        csu_fast.train(data, steps=50, patch=32, checkpoint=tmp_path / "run", progress=interrupt)
    assert same_weights(
        whole, csu_fast.train(data, steps=50, patch=32, checkpoint=tmp_path / "run")
    )


def test_the_curve_goes_to_csv_and_tensorboard(scene, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logs = {"log": tmp_path / "log.csv", "tensorboard": tmp_path / "board"}
    model = csu_fast.train(scene[0], method="nbr", patch=16, steps=120, **logs)
    with logs["log"].open(newline="") as file:
        rows = [
            (row["stage"], int(row["step"]), float(row["loss"])) for row in csv.DictReader(file)
        ]
    assert rows == model.curve
    events = EventAccumulator(str(logs["tensorboard"])).Reload().Scalars("loss/grey-nbr")
    assert [(e.step, e.value) for e in events] == [(n, pytest.approx(loss)) for _, n, loss in rows]
    assert len(rows) == 2
