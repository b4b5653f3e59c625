"""Installs the package as users do, outside the checkout, and runs its main job there."""

import re
import shutil
import sys
import zipfile

import pytest

from tests.helpers import ROOT, run

pytestmark = pytest.mark.packaging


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


def assert_runs_its_main_job(requirement, folder, **environment):
    site = folder / "site"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-cache-dir", "--target", site]
    run(*pip, requirement, cwd=folder, **environment)
    probe = "import csu_fast._baseline as kernels; print(kernels.__file__)"
    assert run(sys.executable, "-c", probe, cwd=folder, PYTHONPATH=str(site)).startswith(str(site))
    scores = run(
        site / "bin" / "csu-fast", "demo", "--steps", 150, cwd=folder, PYTHONPATH=str(site)
    )
    pairs = re.findall(r"([\d.]+) dB before, ([\d.]+) dB after", scores)
    assert len(pairs) == 4
    assert all(float(after) > float(before) + 4 for before, after in pairs)
    return [path.name.partition(".")[0] for path in (site / "csu_fast").glob("*.so")]


def test_a_wheel_built_from_the_source_archive(source, tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=source, CSU_FAST_CUDA_ARCH="sm_90")
    (wheel,) = tmp_path.glob("*.whl")
    assert "csu_fast/training/presets/paper-grey.toml" in zipfile.ZipFile(wheel).namelist()
    assert not any("gomp" in name for name in zipfile.ZipFile(wheel).namelist())
    assert ("_cuda" in assert_runs_its_main_job(wheel, tmp_path)) == bool(shutil.which("nvcc"))


def test_a_git_url_even_when_the_cuda_build_fails(source, tmp_path):
    built = assert_runs_its_main_job(
        f"git+file://{source}", tmp_path, CUDACXX=shutil.which("false")
    )
    assert "_cuda" not in built
