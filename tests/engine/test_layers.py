"""Every kind of layer, on every instruction set, against float64."""

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from benchmarks.designs import DESIGNS
from csu_fast import accelerate
from tests.engine.oracle import Lambda, assert_matches_float64, left_to_torch, relative_error

pytestmark = pytest.mark.usefixtures("instruction_set")

channels = st.sampled_from([1, 2, 3, 7, 16, 17, 33, 48, 80])
sides = st.sampled_from([1, 2, 3, 5, 8, 13, 24, 37, 110])
shapes = st.tuples(st.integers(1, 4), channels, sides, sides)
precisions = st.sampled_from(["float32", "mixed"])
small_pairs = st.tuples(st.integers(0, 3), st.integers(0, 3))


@given(
    shapes,
    channels,
    st.integers(1, 4),
    st.integers(1, 3),
    small_pairs,
    st.booleans(),
    st.integers(1, 4),
    precisions,
)
def test_three_by_three(shape, outputs, down, across, padding, bias, threads, precision):
    assume(shape[2] + 2 * padding[0] > 2 * down and shape[3] + 2 * padding[1] > 2 * across)
    torch.set_num_threads(threads)
    layer = nn.Conv2d(shape[1], outputs, 3, 1, padding, (down, across), bias=bias)
    assert not left_to_torch(assert_matches_float64(layer, shape, precision))


@given(shapes, channels, st.sampled_from([1, 3, 5, (1, 3), (2, 2), (4, 1)]), st.integers(1, 2))
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_other_kernels(shape, outputs, kernel, dilation):
    layer = nn.Conv2d(shape[1], outputs, kernel, padding="same", dilation=dilation)
    assert not left_to_torch(assert_matches_float64(layer, shape))


@given(shapes, channels, st.integers(1, 4), st.integers(1, 3), st.integers(0, 1), st.booleans())
def test_strided_and_transposed(shape, outputs, kernel, stride, padding, transposed):
    assume(min(shape[2:]) >= kernel + 2)
    if transposed:
        layer = nn.ConvTranspose2d(shape[1], outputs, kernel, stride, padding, padding % stride)
    else:
        layer = nn.Conv2d(shape[1], outputs, kernel, stride, padding)
    assert_matches_float64(layer, shape)


@pytest.mark.parametrize("precision", ["float32", "mixed"])
@pytest.mark.parametrize("threads", [1, 2, 3, 12])
@pytest.mark.parametrize(
    "shape", [(1, 130, 7, 8), (2, 130, 9, 12), (2, 130, 14, 13), (3, 130, 20, 19)]
)
def test_wide_layers_on_few_pixels(shape, threads, precision):
    """In turn: weights used from registers, split by output, and staged in one buffer."""

    def network(x, a, b, c):
        y = F.silu(a(x))
        return c(torch.cat([b(y) + x, F.interpolate(y[:, :37, ::2, ::2], y.shape[2:])], 1)) * y

    torch.set_num_threads(threads)
    layers = nn.Conv2d(130, 130, 3, padding=1), nn.Conv2d(130, 130, 1), nn.Conv2d(167, 130, 3, 1, 1)
    assert_matches_float64(Lambda(network, *layers), shape, precision)


@pytest.mark.parametrize("shape", [(2, 24, 20, 20), (2, 24, 120, 120), (1, 100, 110, 110)])
def test_each_training_step_sees_the_last_ones_update(shape):
    """With AVX2, in turn: weights made by each worker, kept, and staged in one buffer."""
    torch.set_num_threads(2)
    layer, image = nn.Conv2d(shape[1], shape[1], 3), torch.randn(shape, requires_grad=True)
    fast = accelerate(layer, static=True)
    for _ in range(2):
        results = fast(image), layer(image)
        assert relative_error(*results) < 1e-4
        assert relative_error(*(torch.autograd.grad(y.sum(), image)[0] for y in results)) < 1e-4
        layer.weight.data.normal_()


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("side", [2, 3])
def test_wide_layers_between_cells_and_pixels(side, layout):
    torch.set_num_threads(3)
    module = nn.Sequential(nn.ConvTranspose2d(100, 37, side, side), nn.Conv2d(37, 90, side, side))
    assert not left_to_torch(
        assert_matches_float64(module.to(memory_format=layout), (1, 100, 5, 4))
    )


def test_a_transposed_layer_with_inputs_that_need_no_gradient():
    def network(x, first, last):
        return last(torch.cat([x.detach(), first(x)], 1))

    module = Lambda(network, nn.Conv2d(5, 9, 1), nn.ConvTranspose2d(14, 6, 3))
    assert_matches_float64(module, (2, 5, 9, 8))


@pytest.mark.parametrize("width", [23, 200])
def test_the_padding_of_a_turned_image_is_zero_however_long_its_rows(width):
    def network(x, first, last):
        return last(first(x.rot90(1, (2, 3))).rot90(-1, (2, 3)))

    layers = nn.Conv2d(1, 64, 1), nn.Conv2d(64, 1, (3, 1), padding=(1, 0))
    assert_matches_float64(Lambda(network, *layers), (2, 1, 2, width))


def test_pytorch_normalises_a_transposed_row_correctly():
    """Were the row channels-last, PyTorch's own gradient would be wrong."""

    def network(x, layer, norm):
        return norm(layer(x).transpose(2, 3))

    assert_matches_float64(Lambda(network, nn.Conv2d(1, 12, 1), nn.BatchNorm2d(12)), (2, 1, 1, 5))


LAYOUTS = {
    "channels last": lambda w: w.contiguous(memory_format=torch.channels_last),
    "outputs last": lambda w: w.permute(1, 2, 3, 0).contiguous().permute(3, 0, 1, 2),
    "columns first": lambda w: w.mT.contiguous().mT,
    "with gaps": lambda w: w.repeat_interleave(2, 3)[..., ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("kernel", [1, 3, (2, 5)])
def test_weights_in_any_layout(kernel, layout):
    layer = nn.Conv2d(35, 50, kernel)
    layer.weight.data = layout(layer.weight.data)
    assert_matches_float64(layer, (2, 35, 12, 13))


@given(
    shapes, st.integers(1, 2), st.sampled_from(["zeros", "reflect"]), st.integers(1, 3), precisions
)
def test_a_skip_is_added_as_its_convolution_reads_it(shape, dilation, padding, threads, precision):
    def network(x, first, low, last):
        skip = first(x).sigmoid()
        return last(skip + F.interpolate(low(skip[:, :, ::2, ::2]).sigmoid(), skip.shape[2:]))

    assume(min(shape[2:]) > dilation)
    torch.set_num_threads(threads)
    last = nn.Conv2d(20, 9, 3, 1, dilation, dilation, padding_mode=padding)
    module = Lambda(network, nn.Conv2d(shape[1], 20, 1), nn.Conv2d(20, 20, 1), last)
    assert "add, 3×3 convolution" in assert_matches_float64(module, shape, precision).explain()


def test_more_steps_than_one_layer_takes():
    def network(x, layer):
        y = layer(x)
        for number in range(9):
            y = y.sigmoid() * x if number % 2 else 2 * y + x
        return y

    assert_matches_float64(Lambda(network, nn.Conv2d(17, 17, 3, padding=1)), (2, 17, 11, 21))


def test_training_keeps_one_image_a_layer_and_strips_of_its_gradients():
    fast = accelerate(DESIGNS["dncnn17"][0](depth=12, width=16))
    torch.set_num_threads(1)
    fast(torch.zeros(8, 1, 256, 256))
    plan, image = fast._runner().history[-1], 8 * 16 * 256 * 256
    assert plan.forward.native.saved_floats < 11.5 * image
    assert plan.backward.native.work_floats < 1.5 * image


@given(st.sampled_from([1, 2, 3]), channels, sides, sides, st.booleans(), st.integers(1, 3))
def test_layers_next_to_a_thin_image(thin, wide, height, width, norm, threads):
    torch.set_num_threads(threads)
    middle = [nn.BatchNorm2d(wide).eval()] * norm
    layers = nn.Conv2d(thin, wide, 3, padding=1), *middle, nn.Conv2d(wide, thin, 3, padding=(2, 1))
    assert_matches_float64(nn.Sequential(*layers), (2, thin, height, width))


@pytest.mark.parametrize("threads", [2, 4, 6])
@pytest.mark.parametrize(
    "shape", [(1, 2, 333, 12), (3, 2, 320, 8), (1, 2, 322, 330), (1, 2, 9, 650)]
)
def test_each_way_to_divide_a_large_image(shape, threads):
    def network(x, first, norm, middle, last):
        x = norm(first(x))
        low = F.interpolate(middle(F.avg_pool2d(x, 2)), x.shape[2:])
        return last(low + x.flip(2))

    torch.set_num_threads(threads)
    first, middle, last = (nn.Conv2d(a, b, 3, padding=1) for a, b in [(2, 4), (4, 4), (4, 3)])
    assert_matches_float64(Lambda(network, first, nn.BatchNorm2d(4), middle, last), shape)


def shuffled(x, factor):
    rows, columns = (side - side % factor for side in x.shape[2:])
    return F.pixel_unshuffle(x[:, :, :rows, :columns], factor)


# What may lie between two convolutions, with none of it left to PyTorch.
BETWEEN = {
    "relu": F.relu,
    "leaky relu in place": lambda x: F.leaky_relu(x, 0.2, inplace=True),
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "gelu": F.gelu,
    "scalars": lambda x: 1 - (2 * x + 3) / 4 - (-x),
    "sum and product": lambda x: torch.add(x * x.relu(), x, alpha=0.5),
    "sum in place": lambda x: x.clone().add_(x.sigmoid()).mul_(3),
    "gate": lambda x: torch.mul(*x.chunk(2, 1)),
    "channel attention": lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(),
    "global pool": lambda x: F.adaptive_avg_pool2d(x, 1) - x,
    "max pool": lambda x: F.max_pool2d(x, 2),
    "max pool of ties": lambda x: F.max_pool2d(F.interpolate(x, scale_factor=3), 2),
    "average pool": lambda x: F.avg_pool2d(x, (2, 3)),
    "overlapping pools": lambda x: F.avg_pool2d(F.max_pool2d(x, 2, 1), 3, (2, 1)),
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "nearest to a size": lambda x: F.interpolate(x, (31, 9)),
    "bilinear": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "bilinear at corners": lambda x: F.interpolate(x, (9, 40), mode="bilinear", align_corners=True),
    "skip": lambda x: torch.cat([F.interpolate(x[:, 3:, ::2, ::2], x.shape[2:]), x[:, :5]], 1),
    "joined then pooled": lambda x: F.max_pool2d(torch.cat([x[:, :3], x, x[:, 7:]], 1), 2).relu(),
    "shift": lambda x: F.pad(x, (-1, 2, 1, -1)),
    "crop": lambda x: x[..., 2:-1, :-3].relu(),
    "reflect": lambda x: F.pad(x, (1, 2, 3, 1), "reflect"),
    "replicate": lambda x: F.pad(x, (1, 0, 2, 2), "replicate"),
    "circular": lambda x: F.pad(x, (1, 1, 1, 1), "circular"),
    "flip": lambda x: x.flip(2) + x.flip(-1, -2),
    "rotate": lambda x: x.rot90(1, (2, 3)) * torch.rot90(x, 1, (3, 2)),
    "other samples": lambda x: torch.cat([x[1:], x[:-1]], 1),
    "split": lambda x: x.split([5, 30, 1], 1)[1],
    "shuffle": lambda x: F.pixel_shuffle(x, 2),
    "shuffle by 3": lambda x: F.pixel_shuffle(x, 3),
    "shuffle of whole vectors": lambda x: F.pixel_shuffle(torch.cat([x, -x, 2 * x, x], 1), 2),
    "unshuffle": lambda x: shuffled(x, 2),
    "unshuffle by 3": lambda x: shuffled(x, 3),
}


@pytest.mark.parametrize("name", sorted(BETWEEN.keys() - {"shuffle by 3", "split"}))
def test_between_convolutions_of_four_channels(name):
    """So few are stored with no padding, where a whole vector would overwrite the next pixels."""
    width = BETWEEN[name](torch.zeros(2, 4, 9, 43)).shape[1]
    layers = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Conv2d(width, 2, 3, padding=1)
    module = Lambda(lambda x, first, norm, last: last(BETWEEN[name](norm(first(x)))), *layers)
    assert_matches_float64(module, (2, 2, 9, 43))


@pytest.mark.parametrize("shape", [(2, 3, 12, 14), (3, 1, 7, 11)])
@pytest.mark.parametrize("between", BETWEEN.values(), ids=BETWEEN)
def test_between_convolutions(between, shape):
    width = between(torch.zeros(shape[0], 36, *shape[2:])).shape[1]
    layers = nn.Conv2d(shape[1], 36, 3, padding=1), nn.Conv2d(width, 5, 3, padding=1)
    module = Lambda(lambda x, first, last: last(between(first(x))), *layers)
    assert not left_to_torch(assert_matches_float64(module, shape))


@given(st.lists(st.sampled_from(list(BETWEEN)), min_size=2, max_size=3), st.integers(1, 4))
def test_chains_of_them(names, threads):
    def chain(x, first):
        x = first(x)
        for name in names:
            x = BETWEEN[name](x)
        return x

    module, shape = Lambda(chain, nn.Conv2d(2, 36, 3, padding=1)), (4, 2, 12, 12)
    try:
        torch.autograd.grad(module(torch.zeros(shape)).sum(), module.parameters())
    except RuntimeError:
        assume(False)
    torch.set_num_threads(threads)
    assert_matches_float64(module, shape)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"affine": False}, {"momentum": None}, {"track_running_stats": False}]
)
@pytest.mark.parametrize("order", ["before", "after"])
def test_batch_norm(training, options, order):
    norm = nn.BatchNorm2d(20, **options)
    for value in [*norm.parameters(), *list(norm.buffers())[:2]]:
        nn.init.uniform_(value, 0.5, 2)
    middle = (norm, nn.PReLU(20)) if order == "before" else (nn.LeakyReLU(), norm)
    module = nn.Sequential(nn.Conv2d(2, 20, 3), *middle, nn.Conv2d(20, 2, 3)).train(training)
    assert "batch_norm" not in left_to_torch(assert_matches_float64(module, (4, 2, 11, 12)))


def test_batch_statistics_survive_a_large_mean():
    module = Lambda(
        lambda x, first, norm: norm(first(x) + 100), nn.Conv2d(1, 4, 1), nn.BatchNorm2d(4)
    )
    nn.init.ones_(module.layers[0].weight)
    assert_matches_float64(module, (2, 1, 64, 64))


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize("design", DESIGNS)
def test_whole_networks(design, threads, monkeypatch):
    # Rounding can move a value across a kink, which changes a gradient by far more than itself.
    monkeypatch.setattr(F, "relu", lambda x, inplace=False: F.gelu(x))
    monkeypatch.setattr(F, "leaky_relu", lambda x, *_: F.gelu(x))
    monkeypatch.setattr(F, "max_pool2d", F.avg_pool2d)
    torch.set_num_threads(threads)
    make, channels = DESIGNS[design]
    assert_matches_float64(make(), (2, channels, 32, 32))


@pytest.mark.parametrize("design", DESIGNS)
def test_depth_first_strips_give_the_whole_image(design):
    make, channels = DESIGNS[design]
    module, image = make().eval(), torch.randn(1, channels, 160, 160)
    with torch.no_grad():
        torch.testing.assert_close(accelerate(module)(image), module(image), rtol=1e-4, atol=1e-4)
