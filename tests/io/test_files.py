import shutil
import struct
import zlib

import numpy as np
import pytest
import tifffile

from csu_fast import InputError
from csu_fast.io.formats import open_image

pytestmark = pytest.mark.codecs


def noise(*shape, dtype=np.uint16):
    return np.random.default_rng(0).normal(120, 15, shape).astype(dtype)


@pytest.fixture
def denoised(cli, model_file, tmp_path):
    def run(path, *options):
        result = cli("denoise", path, "-o", tmp_path / "out", "--model", model_file, *options)
        assert result.exit_code == 0, result.stderr
        return tmp_path / "out" / path.name

    return run


def calibration(tiff):
    page, imagej = tiff.pages[0], tiff.imagej_metadata or {}
    if tiff.series[0].kind in ("ome", "mmstack"):
        image = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        imagej = {k: v for k, v in pixels.items() if k.startswith(("Physical", "TimeIncrement"))}
        return page.resolution, imagej
    stated = [imagej.get(key) for key in ("unit", "spacing", "finterval")]
    return page.resolution, page.resolutionunit if "XResolution" in page.tags else None, stated


def assert_alike(original, result, dtype=None):
    with tifffile.TiffFile(original) as before, tifffile.TiffFile(result) as after:
        assert [(s.axes, s.shape, dtype or s.dtype) for s in before.series] == [
            (s.axes, s.shape, s.dtype) for s in after.series
        ]
        for wanted, got in zip(calibration(before), calibration(after), strict=True):
            assert wanted in (None, got)


FLAVOURS = {
    "imagej": {"imagej": True, "metadata": {"axes": "TZCYX", "unit": "um", "spacing": 0.5}},
    "ome": {"ome": True, "metadata": {"axes": "TZCYX", "PhysicalSizeX": 0.2, "TimeIncrement": 3}},
    "tiled": {"metadata": {"axes": "TZCYX"}, "tile": (16, 16), "compression": "lzw"},
    "big_endian": {"metadata": {"axes": "TZCYX"}, "bigtiff": True, "byteorder": ">"},
    "one_directory": {"imagej": True, "metadata": {"axes": "TZCYX"}, "truncate": True},
}


@pytest.mark.parametrize("flavour", FLAVOURS)
@pytest.mark.parametrize("dtype", ["same", "float32"])
def test_a_hyperstack_gives_what_its_array_gives(flavour, dtype, denoised, model, tmp_path):
    stack = noise(2, 3, 2, 21, 34) * np.uint16([1, 9])[:, None, None]
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, stack, resolution=(5, 4), **FLAVOURS[flavour])
    result = denoised(path, "--dtype", dtype)
    assert_alike(path, result, np.float32 if dtype == "float32" else None)
    expected = model.predict(stack, axes="TZCYX", dtype=dtype)
    np.testing.assert_array_equal(tifffile.imread(result), expected)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("shape", [(3, 30, 40), (4, 30, 40), (30, 40, 2), (30, 40, 1), (1, 30, 40)])
def test_a_bare_array_saved_as_tiff_is_read_as_that_array(shape, denoised, model, tmp_path):
    tifffile.imwrite(tmp_path / "bare.tif", noise(*shape))
    result = tifffile.imread(denoised(tmp_path / "bare.tif"))
    np.testing.assert_array_equal(result, model.predict(noise(*shape)))


def test_given_axes_replace_the_files(denoised, model, tmp_path):
    tifffile.imwrite(tmp_path / "odd.tif", noise(30, 20, 9))
    result = tifffile.imread(denoised(tmp_path / "odd.tif", "--axes", "yxt"))
    np.testing.assert_array_equal(result, model.predict(noise(30, 20, 9), axes="YXT"))


def test_only_the_planes_asked_for_are_decoded(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "long.tif", noise(50, 8, 8), compression="zlib")
    decoded, decode = [], tifffile.TiffPage.asarray
    for kind in tifffile.TiffPage, tifffile.TiffFrame:
        monkeypatch.setattr(
            kind, "asarray", lambda page: decoded.append(page.index) or decode(page)
        )
    with open_image(tmp_path / "long.tif") as file:
        np.testing.assert_array_equal(file.series[0].plane(0, 31)[0], noise(50, 8, 8)[31])
    assert decoded == [31]


@pytest.mark.parametrize("samples", [(), (2,), (3,), (4,)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_keeps_its_depth_alpha_and_pixel_size(samples, dtype, denoised, tmp_path):
    import imagecodecs

    image, body = noise(30, 41, *samples, dtype=dtype), b"pHYs" + struct.pack(">IIB", 7000, 7000, 1)
    pixel_size = struct.pack(">I", 9) + body + struct.pack(">I", zlib.crc32(body))
    data = bytes(imagecodecs.png_encode(image))
    (tmp_path / "a.png").write_bytes(data[:33] + pixel_size + data[33:])
    written = denoised(tmp_path / "a.png").read_bytes()
    result = imagecodecs.png_decode(written)
    assert (result.shape, result.dtype) == (image.shape, dtype)
    assert pixel_size in written
    assert np.atleast_3d(result)[..., 0].std() < 0.7 * image.std()
    assert np.array_equal(result[..., -1], image[..., -1]) == (samples in [(2,), (4,)])
    as_float = denoised(tmp_path / "a.png", "--dtype", "float32", "--overwrite")
    np.testing.assert_array_equal(tifffile.imread(f"{as_float}.tif").round(), result)


@pytest.mark.parametrize("flavour", [*FLAVOURS, "pages"])
@pytest.mark.parametrize("kept", [0.01, 0.5, 0.8])
def test_a_cut_file_is_refused_not_half_read(flavour, kept, tmp_path):
    path = tmp_path / "cut.tif"
    tifffile.imwrite(path, noise(2, 3, 2, 64, 64), **FLAVOURS.get(flavour, {"metadata": None}))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cut\.tif"):
        open_image(path)


def test_an_absurd_size_is_refused_from_the_header(tmp_path):
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">IIB", 10**6, 10**6, 8) + bytes(20)
    (tmp_path / "huge.png").write_bytes(header)
    with pytest.raises(InputError, match="past the limit"):
        open_image(tmp_path / "huge.png")


def test_real_files_keep_their_shape_axes_and_calibration(shared, cli, model_file, tmp_path):
    folders = [shared / "tiff", shared / "micro_stacks"]
    run = cli("denoise", *folders, "-o", tmp_path, "--model", model_file, "--dtype", "same")
    refused = [line for line in run.stderr.splitlines() if line.startswith("Failed")]
    assert run.exit_code == 1
    assert len(refused) == 2
    assert "bilevel.tif: bool values are not intensities" in refused[0]
    assert "cmyk.tif: SEPARATED pixels are not intensities" in refused[1]
    results = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.tif*")]
    originals = sum(len(list(folder.rglob("*.tif*"))) for folder in folders)
    assert len(results) == originals - len(refused) - 4 - 23  # two sets, each written once
    for name in results:
        assert_alike(next(f / name for f in folders if (f / name).exists()), tmp_path / name)


def test_a_set_with_a_file_missing_is_refused(shared, tmp_path):
    for number in 1, 2, 4, 5:
        shutil.copy(
            shared / "tiff" / "ome_multifile_master" / f"multifile-Z{number}.ome.tiff", tmp_path
        )
    with pytest.raises(InputError, match="1 of its 5 planes are missing"):
        open_image(tmp_path / "multifile-Z1.ome.tiff")
