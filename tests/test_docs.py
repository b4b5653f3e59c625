"""The manual's Python examples run, and its tables keep up with the code."""

import dataclasses
import re
import sys

import numpy as np
import pytest
import tifffile
import torch

from csu_fast import ops
from csu_fast.training.settings import Settings
from tests.helpers import ROOT, run


def run_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    names = {}
    for block in blocks:
        exec(block, names)
    return names


@pytest.mark.parametrize(
    "page", [f"docs/{name}.md" for name in ("engine", "training", "fusion", "integrations")]
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_the_guides_time_lapse_from_start_to_finish(cli, scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "movies").mkdir()
    movie = np.random.default_rng(0).poisson(scene[1][:48, :48], (5, 2, 48, 48)).astype(np.uint16)
    for name in "movies/cell.tif", "next-day.tif":
        tifffile.imwrite(name, movie, imagej=True, metadata={"axes": "TCYX"})
    section = (ROOT / "docs/guide.md").read_text("utf-8").partition("## A time-lapse")[2]
    commands = re.findall(r"^csu-fast ([^#\n]*)", section.partition("```python")[0], re.MULTILINE)
    assert len(commands) == 3
    for command in commands:
        budget = ["--steps", 4] * (command.startswith("denoise") and "--model" not in command)
        assert cli(*command.split(), *budget).exit_code == 0
    result = run_examples("docs/guide.md")["clean"]
    np.testing.assert_array_equal(result, tifffile.imread("clean/cell.tif"))


def test_what_the_manual_names_is_there_after_importing_the_package():
    code = "import csu_fast; csu_fast.metrics.psnr, csu_fast.report.Report; print(dir(csu_fast))"
    assert "'denoise'" in run(sys.executable, "-c", code, cwd=ROOT)


def test_five_lines_add_cyclic_shift_to_a_foreign_loop():
    assert (ROOT / "docs/ops.md").read_text("utf-8").count("  # new\n") == 5
    names = run_examples("docs/ops.md")
    clean = names["scenes"](8)
    noisy = clean + 0.3 * torch.randn_like(clean)
    error = (names["network"](noisy).chunk(2, 1)[0] - clean).square().mean()
    assert error < (noisy - clean).square().mean() / 3


def test_every_setting_and_op_is_documented():
    for page, names in (
        ("training", [field.name for field in dataclasses.fields(Settings)]),
        ("ops", ops.__all__),
    ):
        text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
        assert [name for name in names if f"`{name}" not in text] == []
