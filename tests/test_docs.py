"""The manual's Python examples run, and its tables keep up with the code."""

import dataclasses
import re

import pytest
import torch

from csu_fast import ops
from csu_fast.training.settings import Settings
from tests.helpers import ROOT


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
