"""What the ops meet in someone else's training loop."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from csu_fast import ops

SCHEDULED = {
    "gamma": lambda x, gamma: ops.neighbour_loss(x, 2 * x, x, 3 * x, gamma),
    "sigma": lambda x, sigma: ops.add_noise(x, 0, sigma),
}


@pytest.mark.parametrize("step", SCHEDULED.values(), ids=SCHEDULED)
def test_a_schedule_of_floats_does_not_compile_again_and_again(step):
    torch.compiler.reset()
    counter, images = CompileCounterWithBackend("aot_eager"), torch.rand(2, 1, 4, 4)
    compiled = torch.compile(step, fullgraph=True, backend=counter)
    for value in 0.1, 0.2, 0.3, 0.4, 0.5:
        torch.testing.assert_close(compiled(images, value), step(images, value))
    assert counter.frame_count <= 2


def test_the_masked_loss_takes_the_volumes_that_the_masks_give():
    volumes = torch.randn(2, 2, 5, 6, 7)
    masked, spots = ops.blind_spot_mask(volumes, 0, share=0.05, window=3)
    expected = (masked - volumes)[spots.expand_as(volumes)].square().mean()
    torch.testing.assert_close(ops.masked_mse(masked, volumes, spots), expected)
    with pytest.raises(ValueError, match="target"):
        ops.masked_mse(masked, volumes.transpose(2, 3), spots)


def test_a_seed_may_be_any_of_pytorchs():
    clean = torch.zeros(1, 1, 4, 4)
    assert torch.equal(ops.add_noise(clean, 2**64 - 3, 1.0), ops.add_noise(clean, -3, 1.0))


@pytest.mark.parametrize(
    ("scale", "message"), [(0.3, "must be a tensor"), (torch.ones(3, 4, 4), "must have all 4 axes")]
)
def test_a_scale_that_cannot_be_broadcast_is_explained(scale, message):
    images = torch.rand(3, 3, 4, 4)
    with pytest.raises((TypeError, ValueError), match=f"scale {message}"):
        ops.cyclic_shift_pairs(images, images, scale)


def test_a_coefficient_moves_with_its_module():
    images = torch.empty(1, 1, 4, 4, device="meta")
    loss = ops.Blind2UnblindLoss(torch.tensor(2.0)).to("meta")
    assert loss(images, images, images).is_meta
    assert not loss.state_dict()
