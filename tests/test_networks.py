import pytest
import torch

from csu_fast.networks import DENOISERS, NETWORKS


def randomised(name, channels):
    network = NETWORKS[name](channels).double().eval()
    for parameter in network.parameters():
        if parameter.ndim == 4:
            torch.nn.init.kaiming_normal_(parameter)
    return network


def influence(network, image, y, x):
    """Which input pixels move output pixel (y, x)."""
    outputs = torch.cat(network(image.requires_grad_()), dim=1)
    (gradient,) = torch.autograd.grad(outputs[:, :, y, x].sum(), image)
    return gradient.abs().sum((0, 1)) > 0


@pytest.mark.parametrize("channels", [1, 3])
def test_the_teacher_sees_all_its_neighbours_but_not_its_own_pixel(channels):
    network = randomised("blind-spot", channels)
    for y, x in [(0, 0), (15, 15), (0, 7), *((4 + i // 4, 8 + i % 4) for i in range(16))]:
        seen = influence(network, torch.randn(1, channels, 16, 16).double(), y, x)
        assert not seen[y, x]
        around = seen[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
        assert around.sum() == around.numel() - 1


@pytest.mark.parametrize("name", NETWORKS)
def test_the_halo_covers_the_receptive_field(name):
    network = randomised(name, 1)
    centre = (network.halo // 8 + 1) * 8
    reach = 0
    for at in range(centre, centre + network.alignment):
        image = torch.randn(2, 1, 2 * centre + 8, 2 * centre + 8).double()
        reach = max(reach, (influence(network, image, at, at).nonzero() - at).abs().max())
    assert 0.8 * network.halo <= reach <= network.halo


@pytest.mark.parametrize("name", DENOISERS)
def test_an_untrained_denoiser_changes_nothing(name):
    image = torch.randn(2, 3, 8, 8)
    assert torch.equal(NETWORKS[name](3)(image)[0], image)
