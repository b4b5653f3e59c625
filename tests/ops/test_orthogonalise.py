import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from csu_fast.ops.orthogonalise import orthogonalise, orthogonalise_reference


def test_it_keeps_directions_and_evens_their_sizes(backend):
    matrices = [torch.randn(16, 144) * 1e-4, torch.randn(48, 432) * 50, torch.randn(48, 16)]
    flat = torch.cat([one.flatten() for one in matrices]).to(backend)
    results = orthogonalise(flat, [16, 48, 48], [144, 432, 16]).cpu()
    for matrix, result in zip(matrices, results.split([m.numel() for m in matrices]), strict=True):
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        core = left.T @ result.view_as(matrix) @ right.T
        assert 0.6 < core.diag().min() < core.diag().max() < 1.25
        assert (core - core.diag().diag()).abs().max() < 0.01


@given(st.lists(st.tuples(st.integers(1, 70), st.integers(1, 30)), min_size=1, max_size=4))
@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_it_matches_its_reference(backend, sides):
    rows, columns = [a for a, _ in sides], [2 * a + more for a, more in sides]
    flat = torch.randn(sum(a * b for a, b in zip(rows, columns, strict=True)), device=backend)
    expected = orthogonalise_reference(flat.double(), rows, columns).float()
    torch.testing.assert_close(orthogonalise(flat, rows, columns), expected, rtol=0, atol=1e-3)
    assert not orthogonalise(0 * flat, rows, columns).any()


def test_sizes_that_do_not_add_up_are_refused():
    with pytest.raises(ValueError, match="flat must hold"):
        orthogonalise(torch.ones(10), [3], [4])
