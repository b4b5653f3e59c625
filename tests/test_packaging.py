"""Installs the package as users do, outside the checkout, and runs its main job there."""

import os
import re
import shutil
import sys
import sysconfig
import zipfile

import pytest

from tests.helpers import ROOT, run

pytestmark = pytest.mark.packaging

NO_COMPILER = {"PATH": sysconfig.get_path("scripts"), "CXX": "c++"}  # CMake, but no c++ to find
BUILD = ["-m", "build", "--no-isolation"]  # the source archive, then a wheel from it


@pytest.fixture(autouse=True)
def _baseline_kernels_only(monkeypatch):
    """The checkout's own install has built the others, by the same script."""
    monkeypatch.setenv("CSU_FAST_X86", "")


@pytest.fixture
def source(tmp_path):
    """A repository of the working tree's files, without anything built."""
    copy = tmp_path / "source"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in ["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]:
        run("git", *command, cwd=copy)
    return copy


def run_installed(folder, *arguments):
    """-S turns off the editable install, which would lend its kernels to a copy that has none."""
    path = os.pathsep.join([str(folder / "site"), sysconfig.get_path("platlib")])
    script = folder / "site" / "bin" / "csu-fast"
    return run(sys.executable, "-S", script, *arguments, cwd=folder, PYTHONPATH=path)


def assert_runs_its_main_job(requirement, folder, **environment):
    site = folder / "site"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-cache-dir", "--target", site]
    run(*pip, requirement, cwd=folder, **environment)
    scores = run_installed(folder, "demo", "--steps", 150)
    pairs = re.findall(r"([\d.]+) dB before, ([\d.]+) dB after", scores)
    assert len(pairs) == 4
    assert all(float(after) > float(before) + 4 for before, after in pairs)
    return [path.name.partition(".")[0] for path in (site / "csu_fast").glob("*.so")]


def test_a_wheel_built_from_the_source_archive(source, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=source, CSU_FAST_CUDA_ARCH="sm_90")
    (wheel,) = tmp_path.glob("*.whl")
    assert not any("gomp" in name for name in zipfile.ZipFile(wheel).namelist())
    assert ("_cuda" in assert_runs_its_main_job(wheel, tmp_path)) == bool(shutil.which("nvcc"))
    assert "back end baseline: available" in run_installed(tmp_path, "info")


def test_a_git_url_even_when_the_cuda_build_fails(source, tmp_path):
    built = assert_runs_its_main_job(
        f"git+file://{source}", tmp_path, CUDACXX=shutil.which("false")
    )
    assert "_baseline" in built
    assert "_cuda" not in built


def test_with_no_compiler_it_runs_on_the_references(source, tmp_path):
    assert assert_runs_its_main_job(source, tmp_path, **NO_COMPILER) == []
    info = run_installed(tmp_path, "info")
    assert re.search(r"device: cpu .*reference", info)
    assert "back end baseline: not built" in info


def test_kernels_that_were_asked_for_must_build(source):
    with pytest.raises(AssertionError, match="the baseline kernels did not build"):
        run(sys.executable, *BUILD, cwd=source, CSU_FAST_NATIVE="1", **NO_COMPILER)


def test_the_wheel_for_other_systems_is_pure_and_complete(source):
    run(sys.executable, *BUILD, cwd=source, CSU_FAST_NATIVE="0")
    (wheel,) = (source / "dist").glob("*-py3-none-any.whl")
    tracked = run("git", "ls-files", "csu_fast", cwd=source).splitlines()
    assert set(tracked) <= set(zipfile.ZipFile(wheel).namelist())


def test_cibuildwheel_accepts_its_configuration():
    listing = ["--print-build-identifiers", "--platform", "linux", "--archs", "all"]
    builds = run(sys.executable, "-m", "cibuildwheel", *listing, cwd=ROOT).split()
    assert {"cp311-manylinux_x86_64", "cp314-manylinux_aarch64"} <= set(builds)


def test_help_imports_only_click_and_the_standard_library():
    probe = """
import sys
before = set(sys.modules)
from csu_fast.cli import main
for command in [], *([name] for name in main.commands):
    main([*command, "--help"], standalone_mode=False)
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    imported = run(sys.executable, "-c", probe, cwd=ROOT).splitlines()[-1]
    assert set(imported.split()) == {"click", "csu_fast"}
