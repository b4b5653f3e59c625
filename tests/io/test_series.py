"""Properties over shapes, dtypes and axes, and what is read when."""

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import assume, given
from hypothesis import strategies as st

from csu_fast import InputError
from csu_fast.io import lazy, tiff_pixels
from csu_fast.io.bayer import pack, packed
from csu_fast.io.formats import open_image
from csu_fast.io.series import array_series
from tests.io.files import halved, noise, pixels

pytestmark = pytest.mark.codecs

BAND_VALUES = "csu_fast.io.series.BAND_VALUES"
band_values = st.sampled_from([8, 100, 2**23])


@st.composite
def images(draw):
    others = draw(st.lists(st.sampled_from("TZCS"), unique=True, max_size=3))
    axes = draw(st.permutations([*others, "Y", "X"]))
    shape = [draw(st.integers(1, 37 if axis in "YX" else 4)) for axis in axes]
    dtype = draw(st.sampled_from(["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"]))
    return np.random.default_rng(0).integers(127, size=shape).astype(dtype), "".join(axes)


@given(images(), band_values)
def test_blocks_cover_the_array_and_their_pieces_are_its_windows(image, values):
    array, axes = image
    series, rebuilt, rows = array_series(array, axes), np.full_like(array, 127), 0
    with mock.patch(BAND_VALUES, values):
        for block in series.blocks():
            rebuilt[block.index] = block.pixels
            for piece in series.pieces(block):
                assert np.shares_memory(piece.pixels, block.pixels)
                assert np.array_equal(piece.pixels, series.window(*piece[:3]))
                rows += piece.rows.stop - piece.rows.start
    assert np.array_equal(rebuilt, array)
    assert rows == series.group_count * series.frame_count * series.plane_shape[1]


def save_tiff(**options):
    return lambda path, array: tifffile.imwrite(path, array, photometric="minisblack", **options)


SAVERS = {
    "c.npy": np.save,
    "fortran.npy": lambda path, array: np.save(path, np.asfortranarray(array)),
    "plain.tif": save_tiff(byteorder=">"),
    "strips.tif": save_tiff(compression="zstd", rowsperstrip=5, byteorder=">"),
    "tiles.tif": save_tiff(tile=(16, 16)),
}


@pytest.mark.parametrize("name", SAVERS)
@given(images(), band_values, st.sampled_from([None, "f4"]))
def test_any_array_is_read_and_written_in_any_bands(name, image, values, dtype):
    array, axes = image
    assume(array.size > 1)  # tifffile cannot read back one pixel with many axes
    with tempfile.TemporaryDirectory() as folder, mock.patch(BAND_VALUES, values):
        SAVERS[name](path := Path(folder, name), array)
        window = 0, 0, slice(array.shape[axes.index("Y")] // 2, 99), slice(0, 19)
        with open_image(path, axes) as file:
            assert np.array_equal(
                file.series[0].window(*window), array_series(array, axes).window(*window)
            )
        target = halved(path, dtype, axes=axes)
        result = np.load(target) if name.endswith("npy") else tifffile.imread(target)
    np.testing.assert_array_equal(result, (array // 2).astype(dtype or array.dtype), strict=True)


@given(st.integers(2, 21), st.integers(2, 21), band_values)
def test_a_mosaic_is_packed_and_unpacked_in_any_bands(height, width, values):
    mosaic = noise(2, height, width)
    with tempfile.TemporaryDirectory() as folder, mock.patch(BAND_VALUES, values):
        for index, block in packed(array_series(mosaic, "TYX")).blocks():
            assert np.array_equal(block, pack(mosaic)[index])
        np.save(path := Path(folder, "raw.npy"), mosaic)
        assert np.array_equal(np.load(halved(path, axes="TYX", bayer=True)), mosaic // 2)


def test_a_large_plane_comes_in_bands_of_a_few_million_values():
    series = array_series(np.broadcast_to(np.uint16(0), (20_000, 20_000)))
    assert all(2**22 <= block.pixels.size <= 2**23 + 20_000 for block in series.blocks())


def test_a_lazy_array_is_taken_as_it_is():
    series = array_series(zarr.array(noise(3, 20, 30)))
    assert np.array_equal(series.window(0, 2, slice(4, 9))[0], noise(3, 20, 30)[2, 4:9])


def test_bands_leave_no_seams(model, monkeypatch):
    image = noise(300, 40, 3, dtype=np.float32)
    whole = model.predict(image)
    monkeypatch.setattr(BAND_VALUES, 5000)
    # Each band keeps its own mean, which moves it by a sliver of the noise.
    np.testing.assert_allclose(model.predict(image), whole, atol=0.01 * (image - whole).std())


@pytest.fixture
def tiled(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(9, 64, 64), tile=(16, 16), compression="zlib")
    return tmp_path / "a.tif"


def test_only_the_tiles_asked_for_are_decoded_and_the_last_few_are_kept(tiled, monkeypatch):
    decoded, decode = [], tiff_pixels._EncodedPage.chunk_at
    monkeypatch.setattr(
        tiff_pixels._EncodedPage, "chunk_at", lambda *a: decoded.append(a[1]) or decode(*a)
    )
    monkeypatch.setattr(lazy, "CACHE_BYTES", 4 * 16 * 16 * 2)
    with open_image(tiled) as file:
        counts = []
        for frame in 5, 5, 6, 7, 8, 5:
            file.series[0].window(0, frame, slice(16, 32), slice(20, 40))
            counts.append(len(decoded))
    assert counts == [2, 2, 4, 6, 8, 10]


def test_windows_may_be_read_while_other_threads_take_blocks(tiled, monkeypatch):
    monkeypatch.setattr(lazy, "CACHE_BYTES", 1000)
    with open_image(tiled) as file, ThreadPoolExecutor(2) as threads:
        (series,) = file.series
        stacks = [threads.submit(lambda: [b.pixels for b in series.blocks()]) for _ in range(2)]
        planes = [series.plane(0, frame)[0] for frame in range(9)]
        for got in planes, *(stack.result() for stack in stacks):
            assert np.array_equal(got, noise(9, 64, 64))


def test_a_reader_that_is_dropped_stops(tiled, monkeypatch):
    monkeypatch.setattr("csu_fast.io.overlap._PIPE_BYTES", 1)
    with open_image(tiled) as file:
        before, blocks = set(threading.enumerate()), file.series[0].blocks()
        next(blocks)
        (reader,) = set(threading.enumerate()) - before
        blocks.close()
        reader.join(30)
        assert not reader.is_alive()


def test_damage_found_by_the_reader_reaches_the_caller(tiled):
    with tifffile.TiffFile(tiled, mode="r+b") as tiff:
        tiff.filehandle.seek(tiff.pages[5].dataoffsets[0])
        tiff.filehandle.write(bytes(50))
    with open_image(tiled) as file, pytest.raises(InputError, match=r"a\.tif: cannot be read"):
        list(file.series[0].blocks())
    with pytest.raises(InputError):
        pixels(tiled)
