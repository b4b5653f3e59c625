"""The check at a GPU's first use, tried on the CPU's kernels."""

import pytest
import torch

from csu_fast import ops
from csu_fast.ops import backends, registry, self_check

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _as_on_a_fresh_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(self_check.click, "get_app_dir", lambda _: tmp_path)
    monkeypatch.setattr(registry, "CHECKED_DEVICES", {"cpu"})
    monkeypatch.setattr(registry, "_failures", {})


@pytest.fixture
def broken_sum(monkeypatch):
    monkeypatch.setattr(backends.kernels_for(CPU), "dihedral_sum", lambda *a: a[-1].fill_(1))


@pytest.mark.usefixtures("broken_sum")
def test_a_wrong_kernel_gives_way_to_its_reference(tmp_path):
    images = torch.randn(2, 1, 4, 5)
    with pytest.warns(UserWarning, match="dihedral_.* uses its slower reference"):
        modes = ops.dihedral_transforms(images)
    torch.testing.assert_close(ops.dihedral_mean(*modes), images)
    assert not registry._has_failed("sample_patches", CPU)
    assert not list(tmp_path.iterdir())


def test_a_pass_is_remembered(monkeypatch):
    assert self_check.failing_ops(CPU) == {}
    monkeypatch.setattr(self_check, "check_kernels", lambda *_: pytest.fail("it checked again"))
    assert self_check.failing_ops(CPU) == {}


def test_the_check_leaves_the_callers_random_numbers_alone():
    state = torch.get_rng_state()
    ops.sample_patches(torch.zeros(1, 1, 4, 4), 1, 2, 0)
    assert registry._failures == {CPU: {}}
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.skipif(torch.cuda.is_available(), reason="info checks the GPU if there is one")
@pytest.mark.usefixtures("broken_sum")
def test_info_check_names_the_kernel_and_fails(cli):
    result = cli("info", "--check")
    assert result.exit_code == 1
    assert "dihedral_mean: result 0 differs" in result.stdout
    assert "niau: matches its reference" in result.stdout


def test_a_failure_takes_only_its_own_family_with_it():
    registry._failures[CPU] = {"blind_spot_mask": "wrong", "niau_loss": "wrong"}
    assert registry._has_failed("niau_loss_backward", CPU)
    assert not registry._has_failed("blind2unblind_masks", CPU)
