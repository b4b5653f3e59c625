import pytest
import torch

from csu_fast.engine import accelerate, accelerate_static
from csu_fast.networks import NETWORKS


@pytest.mark.parametrize(
    ("name", "options", "replays"),
    [
        ("unet", {"uncertainty": True, "summed": True}, True),
        ("unet", {"context": 4}, False),
        ("dncnn", {"depth": 3}, False),
        ("blind-spot", {}, False),
    ],
)
def test_a_replay_follows_new_inputs_and_weights(name, options, replays):
    network, calls = NETWORKS[name](1, **options), []
    next(network.children()).register_forward_hook(lambda *_: calls.append(1))
    static, usual = accelerate_static(network), accelerate(network)
    for side in 16, 16, 24, 16:
        for parameter in network.parameters():
            parameter.data.normal_(0, 0.1)
        image, found = torch.randn(2, 1 + network.context, side, side), []
        for fast in static, usual:
            outputs = [one for one in fast(image) if one is not None]
            loss = sum(one.square().sum() for one in outputs)
            found.append((outputs, torch.autograd.grad(loss, list(network.parameters()))))
        torch.testing.assert_close(*found, rtol=0, atol=0)
    assert len(calls) == (6 if replays else 8)
