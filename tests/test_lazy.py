"""dask and xarray arrays give what the same pixels give as one NumPy array."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import csu_fast
from csu_fast import lazy
from csu_fast.io.series import array_series
from csu_fast.networks import UNet
from csu_fast.noise.calibration import calibrate
from csu_fast.noise.stacks import CONTEXT
from tests.helpers import rms
from tests.random_models import random_model


def assert_as_whole(model, noisy, chunks, **options):
    chunked = da.from_array(noisy, chunks)
    result, expected = model.predict(chunked, **options), model.predict(noisy, **options)
    assert (result.chunks, result.dtype) == (chunked.chunks, expected.dtype)
    np.testing.assert_allclose(
        result.compute(), expected, atol=1e-3 * np.nanmax(abs(noisy - expected))
    )


@pytest.fixture(scope="module")
def movie(scene):
    """TCYX. It fades, and its channels differ in gain, so each chunk alone would be scaled anew."""
    truth = scene[1][:171, :150] * np.linspace(1, 0.5, 7)[:, None, None, None] * [[[1]], [[9]]]
    return np.random.default_rng(0).normal(truth, 3 * np.sqrt(truth)).astype(np.float32)


@pytest.mark.parametrize("ensemble", ["none", "flips"])
@pytest.mark.parametrize("chunks", [(61, 83), (5, 500)])
def test_no_seams(movie, chunks, ensemble):
    model = random_model(grey=UNet(1))
    noisy = movie[0, 0].copy()
    noisy[60:66, 80:90], noisy[64, 20] = np.nan, 1e5
    assert_as_whole(model, noisy, chunks, ensemble=ensemble)


def test_no_flicker(model, movie):
    assert_as_whole(model, movie, (2, 1, 100, -1), axes="TCYX")


def test_colour_with_alpha(movie):
    noisy = movie[:4, 0].transpose(1, 2, 0)
    assert_as_whole(random_model(colour=UNet(3)), noisy, (90, 70, 1))


def test_a_plane_too_large_to_take_whole(model, movie, monkeypatch):
    monkeypatch.setattr(lazy, "BAND_VALUES", 1)
    noisy, expected = movie[0, 0], model.predict(movie[0, 0])
    result = model.predict(da.from_array(noisy, 64)).compute()
    assert abs(result - expected).max() < 0.03 * rms(noisy - expected)


@pytest.mark.parametrize("axes", ["TCYX", "CTYX", "YXCT"])
@pytest.mark.parametrize("frames", [1, 3])
def test_a_stack_model_sees_across_chunks(movie, axes, frames):
    noisy = movie.transpose(["TCYX".index(axis) for axis in axes])
    assert all(group.stack for group in calibrate(array_series(noisy, axes)))
    model = random_model(**{"grey-stack": UNet(1, context=len(CONTEXT))})
    chunks = [{"T": frames, "C": 1, "Y": 90, "X": -1}[axis] for axis in axes]
    assert_as_whole(model, noisy, chunks, axes=axes)


def test_one_frame_reads_one_chunk(model, movie):
    reads = []

    def counted(chunk, block_id):
        reads.append(block_id)
        return chunk

    chunked = da.from_array(movie[:, 0], (1, -1, -1)).map_blocks(counted, meta=movie[:0, 0])
    result = model.predict(chunked)
    reads.clear()
    result[3].compute()
    assert reads == [(3, 0, 0)]


@pytest.mark.parametrize("chunked", [False, True])
def test_xarray_gives_the_axes_and_keeps_its_labels(model, movie, chunked):
    noisy = xr.DataArray(
        movie[:2].transpose(2, 1, 3, 0).astype(np.uint16),
        dims=["y", "channel", "x", "time"],
        coords={"channel": ["dna", "actin"], "x": 0.1 * np.arange(150)},
        attrs={"objective": "60x"},
        name="cells",
    )
    noisy.encoding["dtype"] = "uint16"
    result = model.predict(noisy.chunk(y=100) if chunked else noisy, dtype="float32")
    assert isinstance(result.data, da.Array) == chunked
    assert (result.name, result.attrs, result.encoding) == ("cells", noisy.attrs, {})
    assert noisy.encoding == {"dtype": "uint16"}
    expected = model.predict(noisy.values, axes="YCXT", dtype="float32")
    xr.testing.assert_allclose(result, noisy.copy(data=expected), atol=0.1)


@pytest.mark.parametrize(
    ("names", "axes"),
    [
        ("Time Z Y X rgb", "TZYXS"),
        ("position x y", "QXY"),
        ("well lat lon band", "QYXC"),
        ("dim_0 dim_1", None),
    ],
)
def test_axes_from_names(names, axes):
    assert lazy.axes_from_names(names.split()) == axes


def test_learning_from_a_chunked_data_array(movie):
    noisy = xr.DataArray(movie[:2].transpose(2, 1, 3, 0), dims=["y", "channel", "x", "time"])
    result = csu_fast.denoise(noisy.chunk(y=100), steps=20)
    assert isinstance(result.data, da.Array)
    expected = csu_fast.denoise(noisy.values, axes="YCXT", steps=20)
    np.testing.assert_allclose(result, expected, rtol=1e-4)


def test_the_uncertainty_is_lazy_too(model, movie):
    errors = model.uncertainty(da.from_array(movie[:, 0], 3 * (80,)))
    np.testing.assert_allclose(errors.compute(), model.uncertainty(movie[:, 0]), rtol=1e-3)
