import pytest
import torch
from scipy.stats import chisquare

from csu_fast import ops
from csu_fast.ops.philox import philox


def numbered(*shape, device):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32, device=device).view(shape)


def test_philox_gives_the_published_answer():
    words = philox(torch.tensor(0), torch.tensor([0]))
    assert [int(word) for word in words] == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize(("transpose", "orientations"), [(True, 8), (False, 4)])
def test_every_image_place_and_orientation_is_equally_likely(backend, transpose, orientations):
    images = numbered(2, 1, 4, 5, device=backend)
    crops = images.unfold(2, 3, 1).unfold(3, 3, 1).reshape(-1, 3, 3)
    views = [crops, crops.flip(1), crops.flip(2), crops.flip(1, 2)]
    possible = torch.cat([*views, *(view.mT for view in views)][:orientations])
    patches = ops.sample_patches(images, 20_000, 3, 0, transpose=transpose)
    drawn, counts = patches[:, 0].unique(dim=0, return_counts=True)
    assert torch.equal(drawn, possible.unique(dim=0))
    assert chisquare(counts.cpu()).pvalue > 0.01


def test_channels_are_cut_alike(backend):
    plane = numbered(3, 1, 40, 50, device=backend)
    patches = ops.sample_patches(torch.cat([plane, -plane], 1), 50, 20, 1)
    assert torch.equal(patches[:, 0], -patches[:, 1])


def test_the_sequence_does_not_depend_on_the_batch_size(backend):
    images = numbered(3, 1, 20, 20, device=backend)
    parts = [ops.sample_patches(images, 4, 8, torch.tensor([7, n]).to(backend)) for n in (0, 4)]
    assert torch.equal(torch.cat(parts), ops.sample_patches(images, 8, 8, 7))
    assert not torch.equal(torch.cat(parts), ops.sample_patches(images, 8, 8, 8))


def test_patches_stay_inside_the_extents(backend):
    images = torch.zeros(1, 1, 30, 30, device=backend)
    images[..., :9, :14] = 1
    assert ops.sample_patches(images, 99, 8, 0, extents=torch.tensor([[9, 14]]).to(backend)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 6}, "size"),
        ({"size": 0}, "size"),
        ({"count": -1}, "count"),
        ({"seed": torch.tensor([1])}, "seed"),
        ({"extents": torch.ones(3, 2).long()}, "extents"),
        ({"images": torch.zeros(0, 1, 5, 9)}, "images"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"images": torch.zeros(2, 1, 5, 9), "count": 2, "size": 3, "seed": 0}
    with pytest.raises(ValueError, match=message):
        ops.sample_patches(**arguments | change)
