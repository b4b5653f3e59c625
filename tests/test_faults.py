"""After a kill, a full disk or Ctrl-C, the same command finishes the job."""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import tifffile
import torch

import csu_fast
from csu_fast.cli.workers import in_workers
from csu_fast.io.ledger import Ledger
from csu_fast.io.partials import clear_partials, replacing
from csu_fast.io.tiff import TiffFile
from tests.helpers import ROOT, same_weights

# The command, which signals itself at a given call of a function.
DOOMED = """
import itertools, os, pkgutil, sys
from csu_fast.cli import main
from csu_fast.training import loop

loop._SECONDS_BETWEEN_CHECKPOINTS = 0
_, place, name, count, signal, *arguments = sys.argv
owner, calls = pkgutil.resolve_name(place), itertools.count(1)
function = getattr(owner, name)

def doomed(*positional, **named):
    if next(calls) == int(count):
        os.kill(os.getpid(), int(signal))
    return function(*positional, **named)

setattr(owner, name, doomed)
main(arguments)
"""


def struck(function, count, sent, call):
    arguments = [sys.executable, "-c", DOOMED, *function.rsplit(".", 1), count, int(sent), *call]
    return subprocess.run(list(map(str, arguments)), cwd=ROOT, timeout=120).returncode


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in" / "sub").mkdir(parents=True)
    for number, name in enumerate(["a.tif", "sub/b.tif", "sub/c.tif"]):
        stack = np.random.default_rng(number).integers(999, size=(5, 64, 64), dtype=np.uint16)
        tifffile.imwrite(tmp_path / "in" / name, stack)
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def call(folder, out, model_file):
    return "denoise", folder, "-o", out, "--model", model_file


def results(out):
    """When each was written."""
    return {path.name: path.stat().st_mtime_ns for path in out.rglob("[!.]*.tif")}


def partials(out):
    return list(out.rglob(".*"))


def assert_finished(folder, out, model, within=0):
    assert not partials(out)
    for path in folder.rglob("*.tif"):
        result = tifffile.imread(out / path.relative_to(folder))
        np.testing.assert_allclose(result, model.predict(tifffile.imread(path)), 0, within)


def test_kills_in_training_and_in_writing_lose_nothing(cli, folder, out):
    call = "denoise", folder, "-o", out, "--steps", 12, "--device", "cpu", "--overwrite"
    # While a checkpoint is being saved.
    assert struck("os.fsync", 9, signal.SIGKILL, call) == -signal.SIGKILL
    assert partials(out)
    assert len(list(out.rglob("checkpoint-*"))) == 1
    # With the second result's pixels written, but not yet its directories.
    assert struck("tifffile:TiffWriter.close", 2, signal.SIGKILL, call) == -signal.SIGKILL
    before = results(out)
    assert list(before) == ["a.tif"]
    assert {path.parent.name for path in partials(out)} == {"sub"}

    run = cli(*call)
    assert (run.exit_code, "Training" in run.stderr) == (0, False)
    assert before.items() < results(out).items()
    model = csu_fast.load(out / "csu-fast" / "model.safetensors")
    assert same_weights(model, csu_fast.train(folder, steps=12, device="cpu"))
    assert_finished(folder, out, model)


def test_ctrl_c_while_denoising_leaves_only_whole_results(cli, call, folder, out, model):
    function = "csu_fast.inference.predictor:Predictor.blocks"
    assert struck(function, 3, signal.SIGINT, call) == 130
    before = results(out)
    assert (sorted(before), partials(out)) == (["a.tif", "b.tif"], [])
    assert cli(*call).exit_code == 0
    assert before.items() < results(out).items()
    assert_finished(folder, out, model)


@pytest.mark.parametrize(("number", "made"), [(errno.ENOSPC, 1), (errno.EIO, 2)])
def test_a_full_disk_stops_the_job_and_another_fault_only_its_file(
    number, made, cli, call, folder, out, model, monkeypatch
):
    write = TiffFile.write

    def failing(file, target, contents):
        if file.path.name == "b.tif" or (file.path.name == "c.tif" and number == errno.ENOSPC):
            target.write_bytes(b"the start")
            raise OSError(number, os.strerror(number))
        write(file, target, contents)

    with monkeypatch.context() as patched:
        patched.setattr(TiffFile, "write", failing)
        patched.setattr("csu_fast.io.overlap._PIPE_BYTES", 1)  # so the computation is waiting
        run = cli(*call)
    before = results(out)
    assert (run.exit_code, len(before), partials(out)) == (1, made, [])
    assert ("the disk is full" in run.stderr) == (number == errno.ENOSPC)
    assert cli(*call).exit_code == 0
    assert before.items() < results(out).items()
    assert_finished(folder, out, model)


@pytest.fixture
def workers(monkeypatch):
    """Has two of them take even these few files."""
    if sys.platform != "linux":
        pytest.skip("workers are for Linux")
    monkeypatch.setattr("csu_fast.cli.workers._LEAST_FILES_EACH", 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


def test_workers_do_the_small_files_and_name_the_bad(
    workers, cli, call, folder, out, model, monkeypatch
):
    monkeypatch.setattr("csu_fast.cli.making._FEW_VALUES", 5 * 64 * 64)
    tifffile.imwrite(folder / "large.tif", np.tile(tifffile.imread(folder / "a.tif"), 2))
    (folder / "bad.png").write_text("no image")
    run = cli(*call, "--device", "cpu")
    assert (run.exit_code, run.stderr.count("bad.png"), "Wrote 4 " in run.stderr) == (1, 1, True)
    assert len(list(out.rglob("*.jsonl"))) > 1  # a journal for each process that wrote
    assert_finished(folder, out, model, within=1)  # one thread may round otherwise than two
    assert "Kept 4 " in cli(*call).stderr


@pytest.mark.parametrize("fault", ["disk is full", "cannot be made", "killed", "Interrupted"])
def test_a_fault_in_a_worker_is_told_and_the_job_can_be_finished(
    fault, workers, cli, call, folder, out, model, monkeypatch
):
    write, parent = TiffFile.write, os.getpid()

    def failing(file, target, contents):
        write(file, target, contents)
        assert os.getpid() != parent
        if file.path.name != "b.tif":
            return
        if fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "Interrupted":  # as a terminal does
            os.kill(parent, signal.SIGINT)
            os.kill(os.getpid(), signal.SIGINT)
            return
        raise OSError(errno.ENOSPC if fault == "disk is full" else errno.EIO, "a fault")

    with monkeypatch.context() as patched:
        patched.setattr(TiffFile, "write", failing)
        run = cli(*call, "--device", "cpu")
    assert run.exit_code == (130 if fault == "Interrupted" else 1)
    assert fault in run.stderr
    assert ("b.tif" in results(out)) == (fault == "Interrupted")
    assert bool(partials(out)) == (fault == "killed")
    assert not multiprocessing.active_children()
    assert cli(*call).exit_code == 0
    assert_finished(folder, out, model, within=1)


def test_workers_die_with_their_parent(workers):
    def hang(_):
        os.kill(os.getppid(), signal.SIGKILL)
        yield time.sleep(20)

    def parent():
        with in_workers(hang, [0], 2) as outcomes:
            list(outcomes)

    # The pipe ends only when every process that inherited it has.
    hear, held = multiprocessing.Pipe(duplex=False)
    (process := multiprocessing.get_context("fork").Process(target=parent)).start()
    held.close()
    assert hear.poll(15)
    process.join()
    assert process.exitcode == -signal.SIGKILL


def test_only_this_inputs_result_counts_as_done(cli, call, folder, out, model):
    cli(*call)
    source, status = folder / "a.tif", (folder / "a.tif").stat()
    tifffile.imwrite(source, tifffile.imread(source)[::-1])
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))  # as an archive would
    (out / "sub" / "b.tif").write_text("someone's own work")
    before, run = results(out), cli(*call)
    assert (run.exit_code, results(out)) == (1, before)
    assert "a.tif was made from another input" in run.stderr
    assert "b.tif is not one of csu-fast's results" in run.stderr
    assert "Kept 1 " in cli(*call, "--overwrite").stderr
    assert_finished(folder, out, model)


@pytest.mark.parametrize(
    "other", [("--dtype", "float32"), ("--ensemble", "flips"), ("--axes", "CYX")]
)
def test_a_result_of_other_settings_is_not_done(other, cli, call):
    cli(*call)
    assert cli(*call, *other).stderr.count("was made with other settings") == 3


def test_a_result_of_another_model_is_not_done(cli, call, folder, tmp_path):
    cli(*call)
    cli("train", folder, "-o", tmp_path / "other.safetensors", "--steps", 2)
    run = cli(*call[:-1], tmp_path / "other.safetensors")
    assert run.stderr.count("was made with other settings") == 3


def test_files_that_change_or_appear_during_the_job_are_noticed(cli, call, out, monkeypatch):
    write = TiffFile.write

    def meddled_with(file, target, contents):
        write(file, target, contents)
        if file.path.name == "a.tif":
            (out / "a.tif").write_text("someone's own work")
        if file.path.name == "b.tif":
            os.utime(file.path, (0, 0))

    monkeypatch.setattr(TiffFile, "write", meddled_with)
    run = cli(*call)
    assert "a.tif appeared while the job ran" in run.stderr
    assert "b.tif: changed while the job ran" in run.stderr
    assert (out / "a.tif").read_text() == "someone's own work"
    assert sorted(results(out)) == ["a.tif", "c.tif"]


def test_several_writers_share_a_folder(out):
    ledgers = {name: Ledger(out) for name in "ab"}
    for name, ledger in ledgers.items():
        with replacing(out / name) as partial:
            partial.write_text(name)
            clear_partials(out)  # as another process does when it starts
            ledger.record(out / name, partial, {"input": name})
    for journal in out.rglob("*.jsonl"):
        with journal.open("a") as file:
            file.write('\n["c", "cut sh')
    assert [Ledger(out).origin_of(out / name) for name in "ab"] == [{"input": "a"}, {"input": "b"}]


def test_another_runs_checkpoint_is_kept_unless_overwritten(cli, folder, tmp_path):
    (checkpoint := tmp_path / "m.checkpoint.safetensors").write_text("of no use")
    call = "train", folder, "-o", tmp_path / "m.safetensors", "--steps", 2
    assert (cli(*call).exit_code, checkpoint.exists()) == (2, True)
    assert (cli(*call, "--overwrite").exit_code, checkpoint.exists()) == (0, False)
