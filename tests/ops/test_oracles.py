"""The ops against SciPy, NumPy, plain loops and the statistics of their draws."""

import itertools

import numpy as np
import pytest
import scipy.fft
import scipy.signal
import scipy.stats
import torch

from csu_fast import ops
from csu_fast.ops import dct


def assert_close(tensor, array, tolerance=1e-5):
    np.testing.assert_allclose(tensor.detach().cpu().numpy(), array, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("longest", [0, 64], ids=["fft", "matrices"])
@pytest.mark.parametrize("sides", [(1, 1), (1, 6), (7, 2), (30, 30), (33, 20), (64, 51)])
def test_dct_masks_match_scipy(backend, sides, longest, monkeypatch):
    monkeypatch.setitem(dct.LONGEST_FOR_MATRICES, backend.type, longest)
    images = torch.randn(2, 2, *sides)
    bands = [(0.1, 0.2), (0.4, None), (0, 0.3), (0, None), (0.25, 0.25), (0.99, 7)]
    radius = np.hypot(*np.indices(sides)) / np.hypot(*sides)
    coefficients = scipy.fft.dctn(images.numpy(), axes=(2, 3), norm="ortho")
    for result, (low, high) in zip(ops.dct_mask(images.to(backend), bands), bands, strict=True):
        removed = (radius > low - 1e-12) & (radius < (high or 1) + 1e-12)
        assert_close(result, scipy.fft.idctn(coefficients * ~removed, axes=(2, 3), norm="ortho"))


def test_dihedral_modes_are_the_papers(backend):
    images = torch.randn(2, 3, 5, 7)
    upright, turned = ops.dihedral_transforms(images.to(backend))
    # Mode by mode: quarter turns counter-clockwise, and whether it is then flipped up-down.
    modes = [(0, 0), (1, 1), (0, 1), (3, 0), (2, 1), (1, 0), (2, 0), (3, 1)]
    for mode, (turns, flips) in enumerate(modes):
        expected = np.rot90(images.numpy(), turns, (2, 3))
        assert_close(
            (turned if mode % 2 else upright)[mode // 2], expected[:, :, :: 1 - 2 * flips], 0
        )
    assert_close(ops.dihedral_mean(upright, turned), images.numpy())


def test_neighbours_are_adjacent_even_and_shared_by_channels(backend):
    rows, columns = torch.meshgrid(torch.arange(200), torch.arange(201), indexing="ij")
    corners = (rows % 2 * 2 + columns % 2).float().expand(2, 3, -1, -1).to(backend)
    first, second = ops.neighbour_subsample(corners, 7)
    assert torch.equal(first[:, 0], first[:, 2])
    assert not torch.equal(first[0], first[1])
    pairs, counts = (4 * first + second)[:, 0].unique(return_counts=True)
    assert [divmod(int(p), 4) for p in pairs] == [
        (0, 1),
        (0, 2),
        (1, 0),
        (1, 3),
        (2, 0),
        (2, 3),
        (3, 1),
        (3, 2),
    ]
    assert scipy.stats.chisquare(counts.cpu()).pvalue > 1e-3
    assert torch.equal(ops.neighbour_subsample(corners[:, :1] + 5, 7)[1], second[:, :1] + 5)


def test_losses_match_their_formulas(backend):
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 2, 3, 5, 6)).astype(np.float32)
    p, t, u, v = (torch.from_numpy(x).to(backend) for x in (a, b, c, d))
    assert_close(ops.MaskedMSELoss()(p, t, u > 0), np.mean((a - b)[c > 0] ** 2))
    assert_close(ops.NIAULoss(3, absolute=True)(p, t, u), np.mean(np.exp(-c) * abs(a - b) + 3 * c))
    expected = np.mean((a - b) ** 2) + 0.7 * np.mean((a - b - c + d) ** 2)
    assert_close(ops.NeighbourLoss(0.7)(p, t, u, v), expected)
    expected = np.mean((a - b + 5 * (c - b)) ** 2) + np.mean((a - b) ** 2)
    assert_close(ops.Blind2UnblindLoss(5)(p, t, u), expected)


def test_blind2unblind_hides_each_pixel_once(backend):
    image = np.random.default_rng(0).normal(size=(9, 10)).astype(np.float32)
    fills = scipy.signal.convolve2d(image, np.array([[1, 2, 1], [2, 0, 2], [1, 2, 1]]) / 12, "same")
    masked = ops.blind2unblind_masks(torch.from_numpy(image).to(backend)[None, None])
    for mask, (y, x) in enumerate(itertools.product(range(4), repeat=2)):
        expected = image.copy()
        expected[y::4, x::4] = fills[y::4, x::4]
        assert_close(masked[mask, 0, 0], expected)
    assert_close(ops.blind2unblind_gather(masked)[0, 0], fills)


def test_softmax_sum_takes_extreme_and_shared_logits(backend):
    branches = torch.randn(3, 2, 2, 4, 4).to(backend)
    logits = torch.tensor([-torch.inf, 5000, 5000], device=backend).view(3, 1, 1, 1, 1)
    assert_close(ops.softmax_weighted_sum(branches, logits), branches[1:].mean(0).cpu().numpy())


@pytest.mark.parametrize("median", [False, True])
@pytest.mark.parametrize("sides", [(40, 45), (9, 14, 15)])
def test_nothing_hidden_survives_a_blind_spot_mask(backend, sides, median):
    images = torch.randn(2, 2, *sides).to(backend)
    stripe = torch.ones((1,) * (len(sides) - 1) + (3,), dtype=torch.bool, device=backend)
    options = {"share": 0.04, "window": 5, "median": median, "footprint": stripe}
    masked, spots = ops.blind_spot_mask(images, 3, **options)
    padded = torch.nn.functional.pad(spots, (1, 1))
    hidden = padded[..., :-2] | spots | padded[..., 2:]
    assert torch.equal(masked != images, hidden.expand_as(images))
    assert torch.equal(ops.blind_spot_mask(images + 100 * hidden, 3, **options)[0], masked)
    for n, _, *at in spots.nonzero().tolist()[::7]:
        window = tuple(slice(max(i - 2, 0), i + 3) for i in at)
        candidates = images[n, 1][window][~hidden[n, 0][window]].sort().values
        fill = masked[n, 1][tuple(at)]
        assert fill == candidates[(len(candidates) - 1) // 2] if median else fill in candidates


@pytest.mark.parametrize("window", [3, 11, 35])
@pytest.mark.parametrize("kind", ["ties", "extremes", "nothing"])
def test_a_median_takes_any_values_and_skips_nan(backend, kind, window):
    values = {
        "ties": [999.0, 1000.0, 1001.0],
        "extremes": [-torch.inf, -3e38, -1e-42, 0.0, 1e-42, 3e38, torch.inf, torch.nan],
        "nothing": [torch.nan],
    }[kind]
    images = torch.tensor(values)[torch.randint(len(values), (1, 1, 40, 40))]
    found = ops.blind_spot_mask(images.to(backend), 0, share=0.02, window=window, median=True)
    masked, spots = (one[0, 0].cpu() for one in found)
    visible = images[0, 0].masked_fill(spots, torch.nan)
    for at in spots.nonzero().tolist():
        near = visible[tuple(slice(max(i - window // 2, 0), i + window // 2 + 1) for i in at)]
        assert masked[tuple(at)] == near.nanmedian().nan_to_num(0, torch.inf, -torch.inf)


def test_spots_and_their_fills_are_spread_evenly(backend):
    places = torch.arange(23 * 23.0, device=backend).view(23, 23).expand(3000, 1, -1, -1)
    masked, spots = ops.blind_spot_mask(places, 1, share=1 / 100, window=3)
    assert spots.float().mean().item() == pytest.approx(0.01, rel=0.03)
    assert scipy.stats.chisquare(spots.sum(0).flatten().cpu()).pvalue > 1e-3
    steps = (masked - places)[..., 1:-1, 1:-1][spots[..., 1:-1, 1:-1]]
    offsets, counts = steps.unique(return_counts=True)
    assert offsets.tolist() == [-24, -23, -22, -1, 1, 22, 23, 24]
    assert scipy.stats.chisquare(counts.cpu()).pvalue > 1e-3


def test_gaussian_noise_is_normal_white_and_tied_to_its_sample(backend):
    zeros = torch.zeros(4, 2, 200, 160, device=backend)
    noise = ops.add_noise(zeros, 11, sigma=2.0).cpu()
    assert scipy.stats.kstest(noise.flatten() / 2, "norm").pvalue > 1e-3
    for shift, dim in (1, 3), (16, 3), (32, 3), (1, 2), (1, 1), (1, 0):
        for power in noise, noise.square():
            pair = torch.stack([power.flatten(), power.roll(shift, dim).flatten()])
            assert abs(torch.corrcoef(pair)[0, 1]) < 0.01
    later = ops.add_noise(zeros[:1], torch.tensor([11, 3], device=backend), sigma=2.0)
    assert torch.equal(later.cpu(), noise[3:])


@pytest.mark.parametrize("mean", [0, 0.02, 1, 11.9, 12, 30, 5000])
def test_photon_counts_are_poisson(backend, mean):
    counts = (
        (ops.add_noise(torch.full((1, 1, 700, 700), mean / 2, device=backend), 2, gain=0.5) * 2)
        .cpu()
        .numpy()
    )
    values, seen = np.unique(counts, return_counts=True)
    assert (
        np.abs(np.cumsum(seen) / counts.size - scipy.stats.poisson.cdf(values, mean)).max() < 0.003
    )
    assert counts.var() == pytest.approx(mean, rel=0.03)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: ops.dct_mask(x, []), "bands"),
        (lambda x: ops.dct_mask(x, [(0.5, 0.2)]), "bands"),
        (lambda x: ops.add_noise(x, 0, sigma=-1), "sigma"),
        (lambda x: ops.blind_spot_mask(x, 0, share=0), "share"),
        (lambda x: ops.blind_spot_mask(x, 0, window=4), "window"),
        (lambda x: ops.blind_spot_mask(x[None], 0, window=13), "window"),
        (lambda x: ops.blind_spot_mask(x, 0, footprint=torch.ones(1, 2) > 0), "footprint"),
        (lambda x: ops.blind2unblind_gather(x[None]), "outputs"),
        (lambda x: ops.dihedral_mean(x.expand(4, *x.shape), x.expand(4, *x.shape)), "turned"),
    ],
)
def test_wrong_options_are_named(call, name):
    with pytest.raises(ValueError, match=name):
        call(torch.zeros(3, 1, 4, 6))
