import signal
import subprocess
import sys

import numpy as np
import pytest
import tifffile

import csu_fast
from csu_fast.training.optimiser import Optimiser
from tests.helpers import ROOT, gain_in_db, same_weights

RECORDS = ".jsonl", ".csv", ".html"  # of a run, and so different each time


@pytest.fixture
def folder(tmp_path, scene):
    (tmp_path / "in" / "[bold] día 2").mkdir(parents=True)
    tifffile.imwrite(tmp_path / "in" / "a.tif", scene[0][:128, :128])
    tifffile.imwrite(tmp_path / "in" / "[bold] día 2" / "b.TIFF", scene[0][128:, :77])
    tifffile.imwrite(tmp_path / "in" / "dot.tif", scene[0][:1, :1])
    (tmp_path / "in" / "._a.tif").write_bytes(b"a resource fork")
    (tmp_path / "in" / "notes.txt").write_text("not an image")
    return tmp_path / "in"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix not in RECORDS)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_the_main_job_needs_no_option(cli, folder, scene, tmp_path):
    before = contents(folder)
    run = cli("denoise", folder, "-o", tmp_path / "out")
    assert (run.exit_code, run.stdout) == (0, "")
    assert "Training on c" in run.stderr
    assert " and 1 more: 2" in run.stderr
    assert "changes with brightness" in (tmp_path / "out/csu-fast/report.html").read_text("utf-8")
    assert contents(folder) == before
    names = {"a.tif", "[bold] día 2/b.TIFF", "dot.tif", "csu-fast/model.safetensors"}
    assert contents(tmp_path / "out").keys() == names
    result = tifffile.imread(tmp_path / "out" / "a.tif")
    assert result.dtype == np.uint16
    assert gain_in_db(scene[0][:128, :128], result, scene[1][:128, :128]) > 6


def test_bad_files_are_named_and_the_rest_are_done(cli, folder, tmp_path):
    (folder / "empty.tif").touch()
    (folder / "[bold] día 2" / "text.tif").write_text("not a TIFF")
    # Only decoding shows this one's damage, in a frame that the calibration does not sample.
    stack = np.random.default_rng(0).integers(99, size=(40, 32, 32), dtype=np.uint8)
    tifffile.imwrite(folder / "rotten.tif", stack, compression="zlib")
    with tifffile.TiffFile(folder / "rotten.tif", mode="r+b") as tiff:
        tiff.filehandle.seek(tiff.pages[5].dataoffsets[0])
        tiff.filehandle.write(bytes(50))
    run = cli("denoise", folder, folder / "notes.txt", "-o", tmp_path / "out", "--steps", 4)
    assert run.exit_code == 1
    for named in "empty.tif: is empty", "[bold] día 2/text.tif: ", "rotten.tif: ", "notes.txt: ":
        assert run.stderr.count(named) == 1
    assert len(contents(tmp_path / "out")) == 4


def test_results_and_models_are_kept_unless_overwritten(cli, folder):
    out = folder / "out"  # inside the input, where it must not be taken for more input
    assert cli("denoise", folder, "-o", out, "--steps", 8).exit_code == 0
    first = contents(out)

    (out / "a.tif").unlink()
    run = cli("denoise", folder, "-o", out, "--steps", 8)
    assert "Kept 2" in run.stderr
    assert "Training" not in run.stderr
    assert contents(out) == first

    (out / "dot.tif").unlink()
    run = cli("denoise", folder, "-o", out, "--steps", 10)
    assert (run.exit_code, run.stderr.count("was made with other settings")) == (1, 2)
    assert contents(out).keys() - first.keys() == {"csu-fast/model-2.safetensors"}
    assert first.items() <= contents(out).items()

    run = cli("denoise", folder, "-o", out, "--steps", 10, "--overwrite")
    assert (run.exit_code, "Kept 1" in run.stderr, "Training" in run.stderr) == (0, True, False)
    assert contents(out)["a.tif"] != first["a.tif"]


def test_a_file_that_joins_the_folder_is_done_alone_unless_overwritten(
    cli, folder, scene, tmp_path
):
    call = "denoise", folder, "-o", tmp_path / "out", "--steps", 4
    cli(*call)
    tifffile.imwrite(folder / "late.tif", scene[0][50:150])
    run = cli(*call)
    assert (run.exit_code, "Wrote 1 " in run.stderr) == (0, True)
    assert "Wrote 3 " in cli(*call, "--overwrite").stderr


@pytest.mark.codecs
def test_a_mixed_folder_gives_each_file_a_result_of_its_own(cli, tmp_path):
    from PIL import Image

    rng, folder, out = np.random.default_rng(0), tmp_path / "in", tmp_path / "out"
    folder.mkdir()
    Image.fromarray(rng.integers(99, size=(32, 32, 3), dtype="u1")).save(folder / "a.jpg")
    Image.fromarray(rng.integers(999, size=(33, 31), dtype="u2")).save(folder / "a.jpg.png")
    tifffile.imwrite(folder / "a.TIF", rng.random((32, 32, 2), "f4"))
    np.save(folder / "a.npy", rng.integers(-99, 99, size=(3, 32, 32), dtype="i2"))
    (folder / "gone.tif").symlink_to("nowhere")
    (folder / "loop").symlink_to(folder)
    run = cli("denoise", folder, "-o", out, "--steps", 8)
    assert (run.exit_code, run.stderr.count("Failed"), "gone.tif" in run.stderr) == (1, 1, True)
    names = {"a.jpg-2.png", "a.jpg.png", "a.TIF", "a.npy", "csu-fast/model.safetensors"}
    assert contents(out).keys() == names
    with Image.open(out / "a.jpg.png") as result:
        assert result.size == (31, 33)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("denoise in -o in --overwrite", "is an input"),
        ("denoise in/a.tif -o in --overwrite", "a result would replace it"),
        ("denoise in/a.tif -o link --overwrite", "a result would replace it"),
        ("denoise in twin -o out", "would go here"),
        ("denoise bare -o out", "no images found"),
        ("denoise absent -o out", "does not exist"),
        ("denoise in -o in/a.tif/out", "can be written to"),
        ("denoise in -o out --time 1 --steps 1", "not both"),
        ("denoise in -o out --model in/a.tif", "a.tif: cannot be read"),
        ("denoise in -o out --device tpu", "device must be"),
        ("train in -o in/a.tif --overwrite", "is one of the inputs"),
        ("train in -o in/notes.txt", "--overwrite"),
        ("train in -o m.safetensors --resume", "nothing to resume"),
    ],
)
def test_a_bad_call_changes_nothing(cli, folder, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bare").mkdir()
    (tmp_path / "twin").mkdir()
    (tmp_path / "twin" / "a.tif").write_bytes((folder / "a.tif").read_bytes())
    (tmp_path / "link").symlink_to(folder)
    before = contents(tmp_path)
    run = cli(*arguments.split())
    assert run.exit_code == 2
    assert message in run.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("command", ["denoise", "train"])
def test_ctrl_c_in_mid_step_leaves_a_checkpoint(command, cli, folder, tmp_path, monkeypatch):
    out = tmp_path / "out"
    target = out / "csu-fast" / "model.safetensors"
    call = [command, folder, "-o", out if command == "denoise" else target, "--steps", 12]
    steps, step = [], Optimiser.step

    def step_with_ctrl_c(*arguments):
        steps.append(1)
        if len(steps) == 9:
            signal.raise_signal(signal.SIGINT)
        step(*arguments)

    monkeypatch.setattr(Optimiser, "step", step_with_ctrl_c)
    assert cli(*call).exit_code == 130
    (checkpoint,) = target.parent.glob("*.safetensors")
    assert "a csu_fast checkpoint" in cli("info", checkpoint).stdout

    assert cli(*call).exit_code == 0
    assert len(steps) == 12
    assert list(target.parent.glob("*.safetensors")) == [target]
    assert (cli(*call).exit_code, len(steps)) == (0, 12)
    assert same_weights(csu_fast.load(target), csu_fast.train(folder, steps=12))


def test_auto_dtype_says_when_it_widens(cli, model_file, tmp_path):
    tifffile.imwrite(
        tmp_path / "dim.tif", np.random.default_rng(0).poisson(0.3, (64, 64)).astype("u1")
    )
    for rule, dtype in ("auto", np.float32), ("same", np.uint8):
        out = tmp_path / rule
        run = cli(
            "denoise", tmp_path / "dim.tif", "-o", out, "--model", model_file, "--dtype", rule
        )
        assert tifffile.imread(out / "dim.tif").dtype == dtype
        assert ("float32" in run.stderr) == (rule == "auto")


def test_info_describes_the_installation_an_image_and_a_model(cli, folder, model_file):
    assert "back end baseline: available" in cli("info").stdout
    assert "axes YX, shape (128, 128), uint16" in cli("info", folder / "a.tif").stdout
    assert "changes with brightness" in cli("info", model_file).stdout
    assert cli("info", folder / "._a.tif").exit_code == 1


def test_the_demo_does_not_overwrite_a_strangers_file(cli, tmp_path):
    (tmp_path / "noisy").mkdir()
    tifffile.imwrite(tmp_path / "noisy" / "sample-0.tif", np.ones((4, 4), np.uint8))
    assert cli("demo", "-o", tmp_path, "--steps", 2).exit_code == 2
    assert tifffile.imread(tmp_path / "noisy" / "sample-0.tif").shape == (4, 4)


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import csu_fast, csu_fast.cli", "torch numpy"),
        ("import csu_fast; csu_fast.denoise, csu_fast.ops", "triton tifffile imagecodecs"),
    ],
)
def test_nothing_heavy_is_imported_before_it_is_used(code, absent):
    check = f"{code}; import sys; sys.exit(any(name in sys.modules for name in {absent.split()}))"
    subprocess.run([sys.executable, "-c", check], check=True, cwd=ROOT)
