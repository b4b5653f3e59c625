import pytest
import torch

from csu_fast import ops


def test_pairs_are_the_papers(backend):
    noisy, denoised = torch.randn(2, 4, 2, 5, 6, device=backend)
    inputs, targets = ops.cyclic_shift_pairs(noisy, denoised)
    noise = noisy - denoised
    for i, (for_input, for_target) in enumerate([(2, 1), (3, 2), (0, 3), (1, 0)]):
        torch.testing.assert_close(inputs[i], denoised[i] + noise[for_input])
        torch.testing.assert_close(targets[i], denoised[i] + noise[for_target])


def test_scale_gives_each_receiver_its_own_noise_level(backend):
    levels = torch.tensor([0.1, 1.0, 10.0], device=backend)
    scale = levels.view(3, 1, 1, 1)
    noisy = torch.randn(3, 1, 200, 200, device=backend) * scale
    for images in ops.cyclic_shift_pairs(noisy, torch.zeros_like(noisy), scale):
        torch.testing.assert_close(images.std((1, 2, 3)), levels, rtol=0.02, atol=0)


def test_a_donor_without_noise_gives_none(backend):
    noisy, denoised = torch.randn(2, 3, 1, 4, 4, device=backend)
    scale = torch.tensor([1.0, 1.0, 0.0], device=backend).view(3, 1, 1, 1)
    assert torch.equal(ops.cyclic_shift_pairs(noisy, denoised, scale)[0][0], denoised[0])


def test_donors_allow_a_batch_of_one_with_a_pool(backend):
    noisy, denoised = torch.randn(2, 5, 1, 4, 4, device=backend)
    donors = torch.tensor([[4, 0]], device=backend)
    inputs, targets = ops.cyclic_shift_pairs(noisy, denoised, donors=donors)
    torch.testing.assert_close(inputs, denoised[:1] + noisy[4:] - denoised[4:])
    torch.testing.assert_close(targets, noisy[:1])


@pytest.mark.parametrize("donor", [-1, 3, 2**40])
def test_a_donor_outside_the_batch_is_never_read(backend, donor):
    images = torch.zeros(3, 1, 4, 4, device=backend)
    donors = torch.tensor([[donor, 0]], device=backend)
    if backend.type == "cuda":
        assert ops.cyclic_shift_pairs(images, images, donors=donors)[0].isnan().all()
    else:
        with pytest.raises(IndexError):
            ops.cyclic_shift_pairs(images, images, donors=donors)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_16_bit_value_is_read_and_rounded_as_torch_does(backend, dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).to(backend)
    values = every.view(1, 1, 256, 256)
    denoised = torch.cat([values, torch.zeros_like(values)])
    noisy = torch.cat([values, values.roll(700) / 3])
    inputs, _ = ops.cyclic_shift_pairs(noisy, denoised, donors=torch.tensor([[1, 1]]).to(backend))
    torch.testing.assert_close(inputs, values + noisy[1:], rtol=0, atol=0, equal_nan=True)


IMAGES = torch.zeros(4, 1, 5, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((IMAGES[:2], IMAGES[:2]), "noisy must hold at least 3"),
        ((IMAGES[0], IMAGES[0]), "noisy must have shape"),
        ((IMAGES, IMAGES[:, :, 1:]), "denoised must have shape"),
        ((IMAGES, IMAGES.int()), "denoised must be torch.float32"),
        ((IMAGES, IMAGES.to("meta")), "denoised must be on cpu"),
        ((IMAGES, IMAGES, torch.ones(4)), "scale must have all 4 axes"),
        ((IMAGES, IMAGES, None, torch.zeros(5, 2).long()), "donors must have shape"),
        ((IMAGES, IMAGES, None, torch.zeros(4, 2).int()), "donors must be torch.int64"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ops.cyclic_shift_pairs(*arguments)
