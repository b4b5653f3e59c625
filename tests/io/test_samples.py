"""Every public sample file, as instruments and programs wrote it, through the command."""

import numpy as np
import pytest
import tifffile
from click.testing import CliRunner

from csu_fast import InputError
from csu_fast.cli import main
from csu_fast.io.formats import find_images, format_of, open_image
from tests.io.files import assert_alike, channel_names, ome_pixels, pixels

pytestmark = pytest.mark.codecs

FOLDERS = "tiff", "micro_stacks", "other_formats"
# The first image's axes, steps along X, Z and T, and first channel.
VENDORS = {
    "CD_s_1_t_3_c_2_z_5.czi": ("TZCYX", [0.0905767, 0.32, 60.075], "LED555"),
    "s_1_t_1_c_1_z_1.czi": ("YX", [1.083333, 0, 0], "Bright"),
    "cluster.nd2": ("TZCYX", [0.167809, 0.5, 10.6475], "5-FAM/pH 9.0"),
    "LeicaLASX_wavelength-sweep_example.lif": ("CYX", [0.1048144, 0, 0], "550 nm"),
}


@pytest.fixture(scope="module")
def job(shared, model_file, tmp_path_factory):
    """Each input with its result, or None if it has none; and the command's messages."""
    for library in "pylibCZIrw", "nd2", "liffile":
        pytest.importorskip(library)
    out = tmp_path_factory.mktemp("samples")
    # Raw mosaics have tests of their own.
    inputs = [shared / FOLDERS[0], shared / FOLDERS[1]]
    inputs += [f.path for f in find_images([shared / FOLDERS[2]]) if f.path.suffix != ".dng"]
    call = ["denoise", *inputs, "-o", out, "--model", model_file, "--dtype", "same"]
    run = CliRunner().invoke(main, list(map(str, call)), catch_exceptions=False)
    results = {f.path: out / format_of(f.path).result_names(f.name)[0] for f in find_images(inputs)}
    return {path: result if result.exists() else None for path, result in results.items()}, run


def test_every_file_is_done_once_or_refused_with_a_cause(job, shared):
    results, run = job
    (refused,) = [line for line in run.stderr.splitlines() if line.startswith("Failed")]
    assert run.exit_code == 1
    assert refused.endswith("bilevel.tif: bool values are not intensities")
    covered = {shared / "tiff" / "bilevel.tif"}
    for path in filter(results.get, results):
        with open_image(path) as file:
            assert not covered & {path, *file.companions}
            covered |= {path, *file.companions}
    samples = {p for p in (shared / "tiff").rglob("*.*") if p.suffix not in (".tsv", ".nd")}
    assert {p.resolve() for p in covered} >= {p.resolve() for p in samples | results.keys()}


def test_shape_axes_dtype_and_brightness_are_kept(job):
    for path, result in job[0].items():
        if result is None:
            continue
        with open_image(path) as before, open_image(result) as after:
            # OME-TIFF cannot tell a slide's thumbnail from its images.
            for old, new in zip(before.series, after.series, strict=path.suffix != ".svs"):
                assert (new.axes, new.shape, new.dtype) == (old.axes, old.shape, old.dtype), path
                noisy, clean = old.read(()), new.read(())
                assert np.array_equal(np.isnan(clean), np.isnan(noisy)), path
                shift = abs(np.nanmean(clean, dtype=float) - np.nanmean(noisy, dtype=float))
                assert shift <= 0.5 * np.nanstd(noisy, dtype=float), path


def test_tiffs_keep_their_calibration_and_their_pixels_are_tifffiles(job):
    for path, result in job[0].items():
        if result is not None and path.suffix in (".tif", ".tiff", ".stk"):
            assert_alike(path, result)
            np.testing.assert_array_equal(pixels(path)[0], tifffile.imread(path), str(path))


def test_alpha_is_untouched(job, shared):
    for name in "rgba.tif", "gray_alpha.tif":
        before, after = (
            pixels(p)[0] for p in (shared / "tiff" / name, job[0][shared / "tiff" / name])
        )
        assert np.array_equal(after[..., -1], before[..., -1])
        assert not np.array_equal(after, before)


@pytest.mark.parametrize("name", VENDORS)
def test_vendors_files_keep_their_calibration(name, job, shared):
    (axes, steps, channel), result = VENDORS[name], job[0][shared / "other_formats" / name]
    stated = ome_pixels(result)[0]
    found = [stated.get(key, 0) for key in ("PhysicalSizeX", "PhysicalSizeZ", "TimeIncrement")]
    assert found == pytest.approx(steps, rel=1e-4)
    assert channel_names(stated)[0] == channel
    with tifffile.TiffFile(result) as tiff:
        assert tiff.series[0].axes == axes


def test_nd2_and_lif_give_what_their_libraries_give(shared, monkeypatch, tmp_path):
    nd2, liffile = map(pytest.importorskip, ("nd2", "liffile"))
    monkeypatch.setattr("csu_fast.io.nd2._MOST_MAPPED_BYTES", 10_000)
    *_, nikon, leica = (shared / "other_formats" / name for name in VENDORS)
    assert np.array_equal(pixels(nikon)[0], nd2.imread(nikon))
    with liffile.LifFile(leica) as file:
        np.testing.assert_equal(pixels(leica), [image.asarray() for image in file.images])
    (tmp_path / "cut.nd2").write_bytes(nikon.read_bytes()[:300_000])
    with pytest.raises(InputError, match=r"cut\.nd2"):
        open_image(tmp_path / "cut.nd2")
