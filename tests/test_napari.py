"""Runs napari_scenarios.py in a process of its own, which keeps Qt and OpenGL out of this one."""

import shutil
import sys

import pytest

from tests.helpers import ROOT, run


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="no xvfb-run on the PATH")
def test_the_plugin_in_a_real_window(model_file, tmp_path):
    screen = ["xvfb-run", "--auto-servernum", "--server-args=-screen 0 1280x900x24"]
    homes = {f"XDG_{kind}_HOME": str(tmp_path / kind) for kind in ("CONFIG", "CACHE", "DATA")}
    output = run(
        *screen,
        *[sys.executable, "-m", "pytest", "tests/napari_scenarios.py"],
        cwd=ROOT,
        MODEL_FILE=str(model_file),
        QT_QPA_PLATFORM="xcb",
        **homes,
    )
    assert " passed" in output
    assert " skipped" not in output
