import struct
import zlib

import numpy as np
import pytest
import tifffile

from csu_fast import InputError
from csu_fast.io.formats import open_image
from tests.io.files import assert_alike, noise

pytestmark = pytest.mark.codecs


@pytest.fixture
def denoised(cli, model_file, tmp_path):
    def run(path, *options):
        result = cli("denoise", path, "-o", tmp_path / "out", "--model", model_file, *options)
        assert result.exit_code == 0, result.stderr
        return tmp_path / "out" / path.name

    return run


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
