"""Builds the kernels in place, then runs the GPU tests and benchmarks. Needs no network.

Usage: python benchmarks/gpu_check.py RESULTS_FOLDER
"""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent
TOTAL_SECONDS = 460


def uses_gpu(path):
    return re.search(r"mark\.gpu|[( ](device|backend)[,)]", path.read_text("utf-8"))


def steps(results):
    pytest = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-m", "gpu"]
    yield "build", [sys.executable, "setup.py", "build_ext", "--inplace"]
    module = [sys.executable, "-m"]
    yield "info", [*module, "csu_fast", "info", "--check"]
    # The other tests import libraries that a bare GPU machine lacks.
    tests = [path for path in sorted(ROOT.glob("tests/**/test_*.py")) if uses_gpu(path)]
    yield "tests", [*pytest, *tests, f"--junitxml={results / 'tests.xml'}"]
    yield "ops", [*module, "benchmarks.ops", "--device=cuda", "--no-compile"]
    methods = ["--method=csu", "--method=nbr", "--network=unet", "--no-compile"]
    yield "steps", [*module, "benchmarks.methods", "--device=cuda", *methods]
    yield "prediction", [*module, "benchmarks.gpu", "prediction"]
    yield "convolutions", [*module, "benchmarks.gpu", "convolutions"]
    yield "job", [*pytest, "benchmarks/test_job.py", f"--benchmark-json={results / 'job.json'}"]
    if sanitizer := shutil.which("compute-sanitizer"):
        contract = ["tests/ops/test_contract.py", "-k", "match_the_reference or may_differ"]
        # Within the caching allocator's large blocks, no access would be out of bounds.
        uncached = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"]
        options = ["--error-exitcode=1", "--report-api-errors=no"]  # libraries probe with calls
        yield "sanitizer", [*uncached, sanitizer, *options, *pytest, *contract]
    yield "compiled steps", [*module, "benchmarks.methods", "--device=cuda", *methods[1:3]]


def main(results):
    if not torch.cuda.is_available():
        return f"gpu-check needs a GPU, and torch {torch.__version__} finds none"
    results.mkdir(parents=True, exist_ok=True)
    environment = os.environ | {
        "CSU_FAST_CUDA": "1",
        "CSU_FAST_CUDA_ARCH": "sm_{}{}".format(*torch.cuda.get_device_capability()),
        "CSU_FAST_BUILD_DIR": "build/gpu-check",
        "PYTHONUNBUFFERED": "1",
    }
    deadline, outcomes = time.monotonic() + TOTAL_SECONDS, {}
    with (results / "summary.txt").open("w") as summary:
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", file=summary)
        for name, command in steps(results):
            started = time.monotonic()
            with (results / f"{name}.log").open("w") as log:
                try:
                    options = {"cwd": ROOT, "env": environment, "stdout": log, "stderr": log}
                    status = subprocess.run(
                        command, timeout=deadline - started, **options
                    ).returncode
                    outcomes[name] = "failed" if status else "passed"
                except subprocess.TimeoutExpired:
                    outcomes[name] = "ran out of time"
            for stream in sys.stdout, summary:
                seconds = time.monotonic() - started
                print(f"{name}: {outcomes[name]} ({seconds:.0f} s)", file=stream, flush=True)
            if outcomes["build"] != "passed":
                break
    return 0 if set(outcomes.values()) == {"passed"} else f"see the logs in {results}"


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
