import pytest
import torch

from tests.conftest import device, pytest_runtest_setup, shared  # noqa: F401

_NOTES = pytest.StashKey[list]()


@pytest.fixture
def timed(benchmark):
    """Times a function on a device, waiting for a GPU to finish."""

    def run(function, on="cpu"):
        def waited():
            function()
            torch.cuda.synchronize()

        timed_function = waited if on == "cuda" else function
        timed_function()
        benchmark(timed_function)

    return run


@pytest.fixture
def note(request, benchmark):
    """Records figures other than times, in the JSON and under the tables."""

    def record(**figures):
        benchmark.extra_info.update(figures)
        line = ", ".join(f"{name} {value}" for name, value in figures.items())
        request.config.stash.setdefault(_NOTES, []).append(f"{request.node.name}: {line}")

    return record


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash.get(_NOTES, []):
        terminalreporter.write_line(line)
