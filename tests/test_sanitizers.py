"""The kernels' own tests again, on a build with ASan and UBSan."""

import os
import shutil
import sys

import pybind11
import pytest

from csu_fast.ops import backends
from tests.helpers import ROOT, run

pytestmark = pytest.mark.sanitizers


def test_no_kernel_touches_what_it_should_not(tmp_path):
    backend = next(name for name in backends.CPU_BACKENDS if not backends.why_missing(name))
    for folder in "csu_fast", "tests", "benchmarks":
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    options = {
        "CSU_FAST_BACKEND": backend,
        "CSU_FAST_SANITIZE": "ON",
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    tools = {"cwd": tmp_path, "PATH": os.pathsep.join([sys.prefix + "/bin", os.environ["PATH"]])}
    run(
        "cmake",
        "-G",
        "Ninja",
        "-S",
        ROOT,
        "-B",
        "build",
        *(f"-D{k}={v}" for k, v in options.items()),
        **tools,
    )
    run("cmake", "--build", "build", **tools)
    (built,) = (tmp_path / "build").glob("*.so")
    shutil.copy(built, tmp_path / "csu_fast")

    # ASan must be first, and needs the C++ runtime there to pass exceptions on.
    preload = [
        run("c++", f"-print-file-name={name}", cwd=tmp_path).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    sanitised = {"cwd": tmp_path, "LD_PRELOAD": " ".join(preload), "ASAN_OPTIONS": "detect_leaks=0"}
    probe = f"import csu_fast._{backend} as kernels; print(kernels.__file__)"
    assert run(sys.executable, "-c", probe, **sanitised).startswith(str(tmp_path))
    chosen = f"{backend} and not (bfloat16 or whole or repeated or autocast)"
    files = "tests/ops", "tests/engine/test_layers.py"
    # A sanitizer's report, a failed test and an empty selection all fail this.
    run(sys.executable, "-m", "pytest", "-xqs", *files, "-k", chosen, **sanitised)
