import pytest

from csu_fast.ops.registry import kernels_on_trust


@pytest.fixture(autouse=True)
def _no_fallback():
    """Or a wrong GPU kernel would give way to its reference, and pass."""
    with kernels_on_trust():
        yield
