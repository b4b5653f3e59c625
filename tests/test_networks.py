import pytest
import torch

from csu_fast.networks import DENOISERS, NETWORKS


def randomised(name, channels, **options):
    network = NETWORKS[name](channels, **options).double().eval()
    for parameter in network.parameters():
        if parameter.ndim == 4:
            torch.nn.init.kaiming_normal_(parameter)
    return network


def influence(network, image, y, x):
    """Which input pixels move output pixel (y, x)."""
    outputs = torch.cat([one for one in network(image.requires_grad_()) if one is not None], 1)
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


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("unet", {}),
        ("unet", {"smooth": True}),
        ("dncnn", {}),
        ("blind-spot", {}),
        ("b2ub-unet", {"width": 2}),
    ],
)
def test_the_halo_covers_the_receptive_field(name, options, monkeypatch):
    # Every pixel of a cell then counts, whichever is largest.
    monkeypatch.setattr(torch.nn.functional, "max_pool2d", torch.nn.functional.avg_pool2d)
    network = randomised(name, 1, **options)
    centre = (network.halo // 32 + 1) * 32
    reach = 0
    for at in range(centre, centre + network.alignment):
        image = torch.randn(1, 1, 2 * centre + 32, 32).double()
        reach = max(reach, (influence(network, image, at, 16).nonzero()[:, 0] - at).abs().max())
    assert 0.8 * network.halo <= reach <= network.halo


@pytest.mark.parametrize("name", ["unet", "dncnn"])
def test_an_untrained_residual_network_changes_nothing(name):
    image = torch.randn(2, 3, 8, 8)
    assert torch.equal(NETWORKS[name](3)(image)[0], image)


@pytest.mark.parametrize(
    ("name", "options", "counts"),
    [
        ("b2ub-unet", {}, {1: 1_099_585, 3: 1_102_371, 4: 1_103_764}),
        ("nbr-unet", {}, {1: 1_256_689, 3: 1_259_475, 4: 1_260_868}),
        ("dncnn", {}, {1: 556_032, 3: 558_336}),
        ("dncnn", {"depth": 20, "bias": True}, {1: 668_225, 3: 670_531}),
        ("dncnn", {"bias": True, "epsilon": None}, {1: 555_137, 3: 557_443}),
    ],
)
def test_the_published_parameter_counts(name, options, counts):
    for channels, count in counts.items():
        assert sum(p.numel() for p in NETWORKS[name](channels, **options).parameters()) == count


@pytest.mark.parametrize("name", DENOISERS)
def test_the_uncertainty_head_is_optional(name):
    image = torch.randn(1, 3, 32, 32)
    assert NETWORKS[name](3)(image)[1] is None
    assert [one.shape for one in NETWORKS[name](3, uncertainty=True)(image)] == [image.shape] * 2
