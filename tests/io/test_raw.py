"""Bayer mosaics: as arrays and TIFFs, as DNG, and in SIDD's MATLAB files."""

import sys

import numpy as np
import pytest
import scipy.io
import tifffile
from hypothesis import given
from hypothesis import strategies as st

import csu_fast
from csu_fast.io.bayer import pack, unpack
from tests.helpers import ROOT, gain_in_db, run


def mosaic(shape, seed=0):
    """Noisy, and clean. The four sites differ by far more than the noise."""
    y, x = np.indices(shape[-2:])
    clean = np.array([[0.2, 0.5], [0.45, 0.7]])[y % 2, x % 2] * (1 + 0.3 * np.sin(x / 9 + y / 13))
    noisy = clean + np.random.default_rng(seed).normal(0, 0.03, shape)
    return noisy.astype(np.float32), np.broadcast_to(clean, shape).astype(np.float32)


@given(st.integers(1, 9), st.integers(1, 9))
def test_packing_sorts_the_sites_and_unpacking_undoes_it(height, width):
    image = np.arange(2 * height * width).reshape(2, height, width)
    planes = pack(image)
    np.testing.assert_array_equal(planes[:, 2, : height // 2], image[:, 1::2, ::2])
    np.testing.assert_array_equal(unpack(planes, (height, width)), image)


def test_mosaics_are_denoised_packed_and_come_back_as_mosaics(cli, tmp_path):
    noisy, clean = mosaic((2, 129, 130))
    tifffile.imwrite(tmp_path / "raw.tif", noisy)
    assert (
        cli(
            "denoise", tmp_path / "raw.tif", "-o", tmp_path / "out", "--bayer", "--steps", 400
        ).exit_code
        == 0
    )
    result, model_file = (
        tifffile.imread(tmp_path / "out" / "raw.tif"),
        tmp_path / "out/csu-fast/model.safetensors",
    )
    assert gain_in_db(noisy, result, clean) > 6
    model = csu_fast.load(model_file)
    assert model.takes_mosaics
    np.testing.assert_allclose(model.predict(noisy), result, atol=1e-5)
    cli("denoise", tmp_path / "raw.tif", "-o", tmp_path / "again", "--model", model_file)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "again" / "raw.tif"), result)


def test_a_dng_gives_its_mosaic(cli, shared, tmp_path):
    rawpy = pytest.importorskip("rawpy")
    source = shared / "other_formats" / "colorchart.dng"
    assert cli("denoise", source, "-o", tmp_path, "--steps", 30, "--dtype", "same").exit_code == 0
    with rawpy.imread(str(source)) as raw:
        before, after = (
            pack(raw.raw_image_visible),
            pack(tifffile.imread(tmp_path / "colorchart.dng.tif")),
        )
    assert (after.shape, after.dtype) == (before.shape, before.dtype)
    assert not np.array_equal(after, before)
    np.testing.assert_allclose(after.mean((1, 2)), before.mean((1, 2)), rtol=0.02)


def test_a_missing_reader_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    (tmp_path / "shot.dng").write_bytes(b"II*")
    assert "csu_fast[raw]" in cli("info", tmp_path / "shot.dng").stderr


@pytest.fixture
def sidd(tmp_path):
    """The training files are MATLAB 7.3, which is HDF5 and transposed. The others are older."""
    pytest.importorskip("pymatreader")
    h5py, folder = pytest.importorskip("h5py"), tmp_path / "sidd"
    (folder / "0001").mkdir(parents=True)
    for kind, image in zip(("NOISY", "GT"), mosaic((64, 96)), strict=True):
        path = folder / "0001" / f"0001_{kind}_RAW_010.MAT"
        with h5py.File(path, "w", userblock_size=512) as file:
            file.create_dataset("x", data=image.T).attrs["MATLAB_class"] = np.bytes_("single")
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    for kind, blocks in zip(("Noisy", "Gt"), mosaic((2, 3, 32, 32), 1), strict=True):
        scipy.io.savemat(
            folder / f"Validation{kind}BlocksRaw.mat", {f"Validation{kind}BlocksRaw": blocks}
        )
    return folder


def test_sidds_noisy_files_are_read_and_its_references_are_not(cli, sidd, tmp_path):
    assert cli("denoise", sidd, "-o", tmp_path / "out", "--bayer", "--steps", 400).exit_code == 0
    results = {
        path.name: scipy.io.loadmat(path) for path in (tmp_path / "out").rglob("*.[mM][aA][tT]")
    }
    assert set(results) == {"0001_NOISY_RAW_010.MAT", "ValidationNoisyBlocksRaw.mat"}
    noisy, clean = mosaic((64, 96))
    assert gain_in_db(noisy, results["0001_NOISY_RAW_010.MAT"]["x"], clean) > 3
    assert results["ValidationNoisyBlocksRaw.mat"]["ValidationNoisyBlocksRaw"].shape == (
        2,
        3,
        32,
        32,
    )


def test_table_3_runs_on_a_folder_laid_out_as_sidd(sidd, tmp_path):
    pytest.importorskip("matplotlib")
    command = "-m", "benchmarks.cyclic_shift", "--seconds", 0.2, "--out", tmp_path, sidd, "table3"
    assert run(sys.executable, *command, cwd=ROOT).count(" / ") == 6
    assert (tmp_path / "table3.png").exists()
