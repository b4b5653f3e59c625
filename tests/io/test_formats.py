"""The formats other than TIFF, on generated files."""

import json
import struct
import sys
import zlib
from unittest import mock

import mrcfile
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

from csu_fast import InputError
from csu_fast.io.formats import FORMATS, open_image
from tests.io.files import channel_names, halved, noise, ome_pixels, pixels

pytestmark = pytest.mark.codecs


@pytest.mark.parametrize("samples", [(), (3,)])
def test_a_jpeg_is_not_compressed_lossily_again(samples, either_size, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    path = tmp_path / "a.JPG"
    Image.fromarray(noise(30, 40, *samples, dtype="u1")).save(path, dpi=(254, 254), exif=exif)
    expected = pixels(path)[0] // 2
    with Image.open(halved(path)) as result:
        assert (result.format, result.info["dpi"], result.getexif()[274]) == ("PNG", (254, 254), 6)
        assert np.array_equal(result, expected)
    with tifffile.TiffFile(halved(path, "f4")) as result:
        assert (result.pages[0].resolution, result.pages[0].tags[274].value) == ((254, 254), 6)
        assert np.array_equal(result.asarray(), expected)


def test_a_png_keeps_a_lut_but_a_palette_is_read_as_its_colours(tmp_path):
    ramp = np.outer(np.arange(256), [0, 1, 0]).astype("u1")
    for name, colours in ("lut", ramp), ("palette", np.random.default_rng(0).permutation(ramp)):
        picture = Image.fromarray(noise(30, 40, dtype="u1"))
        picture.putpalette(colours.tobytes())
        picture.save(tmp_path / f"{name}.png")
    with Image.open(halved(tmp_path / "lut.png")) as result:
        assert np.array_equal(result, noise(30, 40, dtype="u1") // 2)
        assert result.getpalette() == ramp.ravel().tolist()
    assert np.array_equal(pixels(tmp_path / "palette.png")[0], colours[noise(30, 40, dtype="u1")])


@pytest.mark.parametrize("dtype", [None, "f4"])
@pytest.mark.parametrize("stored", ["i1", ">i2", "u2", "f2"])
def test_mrc_keeps_its_headers(stored, dtype, either_size, tmp_path):
    volume = (noise(4, 20, 30, dtype="i2") - 100).astype(stored)
    with mrcfile.new(tmp_path / "a.mrc", volume) as mrc:
        mrc.voxel_size, mrc.header.exttyp = (1.5, 1.5, 4), b"SERI"
        mrc.set_extended_header(np.frombuffer(b"tilt angles.", "V1"))
    with mrcfile.open(halved(tmp_path / "a.mrc", dtype)) as mrc:
        assert np.array_equal(mrc.data, volume // 2)
        assert mrc.data.dtype.name == np.dtype(dtype or stored).name
        assert mrc.voxel_size.item() == (1.5, 1.5, 4)
        assert mrc.extended_header.tobytes() == b"tilt angles."
        values = mrc.data.astype(float)
        assert (mrc.header.dmax, mrc.header.rms) == pytest.approx((values.max(), values.std()))


def test_imods_bytes_are_unsigned(tmp_path):
    with mrcfile.new(tmp_path / "a.rec", noise(20, 30, dtype="u1").view("i1")) as mrc:
        mrc.header.extra2 = struct.pack("<40xii36x", 1146047817, 0)
    assert np.array_equal(pixels(tmp_path / "a.rec")[0], noise(20, 30))


def test_bytes_whose_stated_maximum_is_past_127_are_unsigned(tmp_path):
    image = noise(20, 30, dtype="u1")
    with mrcfile.new(tmp_path / "a.mrc", image.view("i1")) as mrc:
        mrc.header.dmin, mrc.header.dmax = image.min(), image.max()
    assert np.array_equal(pixels(tmp_path / "a.mrc")[0], image)


def add_ome_image(group, image):
    axes = [{"name": "ch", "type": "channel"}, *({"name": n, "type": "space"} for n in "zyx")]
    levels = [
        {
            "path": f"s{n}",
            "coordinateTransformations": [{"type": "scale", "scale": [1, *[2**n] * 3]}],
        }
        for n in (0, 1)
    ]
    stated = {"multiscales": [{"axes": axes, "datasets": levels}], "omero": {"channels": ["GFP"]}}
    group.attrs.update({"ome": stated} if group.metadata.zarr_format == 3 else stated)
    group.create_array("s0", data=image, chunks=(1, 3, 16, 16))
    group.create_array("s1", data=image[:, ::2, ::2, ::2])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(("version", "dtype"), [(2, None), (3, "f4")])
def test_a_zarr_plate_keeps_its_images_levels_and_labels(version, dtype, either_size, tmp_path):
    image, root = noise(2, 4, 20, 30), zarr.open_group(tmp_path / "a.zarr", zarr_format=version)
    for name in "A/1/0", "A/2/0", "A/1/0/labels/cells":
        add_ome_image(root.require_group(name), image)
    zarr.consolidate_metadata(tmp_path / "a.zarr")
    with open_image(tmp_path / "a.zarr") as file:
        assert [series.axes for series in file.series] == ["CZYX"] * 2
    result = zarr.open_group(halved(tmp_path / "a.zarr", dtype), mode="r")
    means = (image // 2).reshape(2, 2, 2, 10, 2, 15, 2).mean(axis=(2, 4, 6))
    for name in "A/1/0", "A/2/0":
        assert result[name].attrs.asdict() == root[name].attrs.asdict()
        assert result[name]["s0"].dtype == (dtype or image.dtype)
        assert np.array_equal(result[name]["s0"][:], image // 2)
        assert np.array_equal(result[name]["s1"][:], means if dtype else np.rint(means))
    assert np.array_equal(result["A/1/0/labels/cells/s0"][:], image)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_an_inner_groups_consolidated_metadata_is_renewed(version, tmp_path):
    root = zarr.open_group(tmp_path / "a.zarr", zarr_format=version)
    add_ome_image(root.require_group("0"), image := noise(2, 4, 20, 30))
    zarr.consolidate_metadata(tmp_path / "a.zarr" / "0")
    result = zarr.open_group(halved(tmp_path / "a.zarr", "f4") / "0", mode="r")
    assert np.array_equal(result["s0"][:], image // 2)


def test_nested_chunks_are_found_though_the_header_is_silent(tmp_path):
    nested = {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    zarr.create_array(tmp_path / "a.zarr", data=noise(5, 9, 9), **nested)
    stated = json.loads((header := tmp_path / "a.zarr" / ".zarray").read_text())
    del stated["dimension_separator"]
    header.write_text(json.dumps(stated))
    assert np.array_equal(zarr.load(halved(tmp_path / "a.zarr")), noise(5, 9, 9) // 2)


def test_a_bare_zarr_arrays_dimension_names_are_its_axes(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=noise(2, 9, 9), dimension_names=["c", "y", "x"])
    with open_image(tmp_path / "a.zarr") as file:
        assert file.series[0].axes == "CYX"


def test_a_zarr_folder_is_one_image_to_the_commands(cli, model, model_file, tmp_path):
    zarr.create_array(tmp_path / "in" / "a.zarr", data=noise(5, 20, 30))
    call = "denoise", tmp_path / "in", "-o", tmp_path / "out", "--model", model_file
    assert cli(*call).exit_code == 0
    assert "Kept 1" in cli(*call).stderr
    assert cli(*call, "--dtype", "float32", "--overwrite").exit_code == 0
    result = tmp_path / "out" / "a.zarr"
    assert np.array_equal(zarr.load(result), model.predict(noise(5, 20, 30), dtype="float32"))
    assert sorted(path.name for path in result.parent.iterdir()) == ["a.zarr", "csu-fast"]
    assert cli("evaluate", result, tmp_path / "in" / "a.zarr").exit_code == 0
    assert cli("denoise", result, "-o", result / "inner", "--model", model_file).exit_code == 2


def test_pickles_are_never_opened(tmp_path):
    np.save(tmp_path / "a.npy", np.full((2, 2), None))
    with pytest.raises(InputError, match=r"a\.npy: .*objects"):
        open_image(tmp_path / "a.npy")
    zarr.create_array(tmp_path / "a.zarr", data=noise(9, 9), zarr_format=2)
    header = tmp_path / "a.zarr" / ".zarray"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"compressor": {"id": "pickle"}}))
    with pytest.raises(InputError, match=r"a\.zarr: .*pickle"):
        open_image(tmp_path / "a.zarr")


def save_czi(path):
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi(str(path)) as file:
        for scene, z, c in np.ndindex(2, 3, 2):
            plane = noise(2, 3, 2, 20, 30)[scene, z, c, ..., None]
            for left in 0, 15:
                tile = np.ascontiguousarray(plane[:, left : left + 15])
                file.write(tile, (100 * scene + left, -7), {"Z": z, "C": c}, scene=scene)
        file.write_metadata(channel_names={0: "DAPI", 1: "GFP"}, scale_x=2e-7, scale_z=1e-6)


def test_czi_scenes_become_stitched_series(either_size, tmp_path, monkeypatch):
    monkeypatch.setattr("csu_fast.io.czi._FRAME_SIDE", 16)
    save_czi(tmp_path / "a.czi")
    result = halved(tmp_path / "a.czi")
    assert np.array_equal(pixels(result), noise(2, 3, 2, 20, 30) // 2)
    for stated in ome_pixels(result):
        assert (stated["PhysicalSizeX"], stated["PhysicalSizeZ"]) == pytest.approx((0.2, 1))
        assert (stated["SizeZ"], channel_names(stated)) == (3, ["DAPI", "GFP"])


def test_czi_colour_comes_as_rgb_beside_grey(tmp_path):
    czi, colour = pytest.importorskip("pylibCZIrw.czi"), noise(20, 30, 3, dtype="u1")
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        file.write(colour[..., ::-1].copy(), plane={"C": 0})
        file.write(noise(20, 30, 1), plane={"C": 1})
    np.testing.assert_equal(pixels(halved(tmp_path / "a.czi")), [colour // 2, noise(20, 30) // 2])


def test_nd2_colour_comes_as_rgb(tmp_path, monkeypatch):
    colour = noise(20, 30, 3, dtype="u1")
    stated = {"sizes": {"Y": 20, "X": 30, "S": 3}, "dtype": colour.dtype}
    file = mock.Mock(is_rgb=True, is_legacy=False, read_frame=lambda _: colour[..., ::-1], **stated)
    monkeypatch.setitem(sys.modules, "nd2", mock.Mock(ND2File=lambda _: file))
    monkeypatch.setattr("csu_fast.io.nd2.Nd2File._calibration", lambda _: {})
    (tmp_path / "a.nd2").write_bytes(b"data")
    assert np.array_equal(pixels(tmp_path / "a.nd2")[0], colour)


def save_lif(path):
    """A mosaic of two tiles with two channels, an XZ scan, and a profile that is no image."""
    pytest.importorskip("liffile")
    ids, elements, blocks = {"X": 1, "Y": 2, "Z": 3, "M": 10}, "", b""
    for axes, shape in ("MZCYX", (2, 3, 2, 20, 30)), ("ZX", (20, 30)), ("X", (30,)):
        image = noise(*shape)
        strides = dict(zip(axes, image.strides, strict=True))
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="16" Min="0" Max="1"'
            f' NameOfMeasuredQuantity="" Unit="" LUTName="{name}" IsLUTInverted="0" BitInc="0"'
            f' BytesInc="{c * strides.get("C", 0)}"/>'
            for c, name in enumerate(["Green", "Red"][: 1 + ("C" in axes)])
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{ids[axis]}" NumberOfElements="{n}" Origin="0" Unit="m"'
            f' Length="{(n - 1) * ids[axis] * 1e-6}" BytesInc="{strides[axis]}" BitInc="0"/>'
            for axis, n in zip(axes, shape, strict=True)
            if axis != "C"
        )
        elements += (
            f'<Element Name="{axes}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{image.nbytes}" MemoryBlockID="{axes}"/></Element>'
        )
        head = struct.pack("<IIBQBI", 0x70, 14 + 2 * len(axes), 42, image.nbytes, 42, len(axes))
        blocks += head + axes.encode("utf-16-le") + image.tobytes()
    xml = (
        f'<LMSDataContainerHeader Version="2"><Element Name="a"><Children>{elements}</Children>'
        "</Element></LMSDataContainerHeader>"
    )
    head = struct.pack("<IIBI", 0x70, 5 + 2 * len(xml), 42, len(xml))
    path.write_bytes(head + xml.encode("utf-16-le") + blocks)


def test_lif_images_and_tiles_become_series(either_size, tmp_path):
    save_lif(tmp_path / "a.lif")
    result = halved(tmp_path / "a.lif")
    np.testing.assert_equal(pixels(result), [*noise(2, 3, 2, 20, 30) // 2, noise(20, 30) // 2])
    tile, _, scan = ome_pixels(result)
    assert [tile[f"PhysicalSize{axis}"] for axis in "XYZ"] == pytest.approx([1, 2, 3])
    assert (channel_names(tile), scan["PhysicalSizeY"]) == (["Green", "Red"], pytest.approx(3))
    with open_image(tmp_path / "a.lif") as file:
        assert file.left_out == ("X",)


@pytest.mark.parametrize(
    ("extra", "module"), [("czi", "pylibCZIrw.czi"), ("nd2", "nd2"), ("lif", "liffile")]
)
def test_a_missing_reader_names_its_extra(extra, module, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"a.{extra}").write_bytes(b"data")
    with pytest.raises(InputError, match=rf"csu_fast\[{extra}\]"):
        open_image(tmp_path / f"a.{extra}")


SAVERS = {
    "png": lambda path: Image.fromarray(noise(90, 90)).save(path),
    "jpg": lambda path: Image.fromarray(noise(90, 90, dtype="u1")).save(path),
    "npy": lambda path: np.save(path, noise(90, 90)),
    "mrc": lambda path: mrcfile.write(path, noise(90, 90)),
    "czi": save_czi,
    "lif": save_lif,
}


@pytest.mark.parametrize("kept", [0.01, 0.5, 0.9])
@pytest.mark.parametrize("suffix", SAVERS)
def test_a_cut_file_is_refused(suffix, kept, tmp_path):
    SAVERS[suffix](path := tmp_path / f"cut.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"cut.{suffix}"):
        open_image(path)


@pytest.mark.parametrize("suffix", {reader: suffix for suffix, reader in FORMATS.items()}.values())
def test_text_is_no_image_under_any_suffix(suffix, tmp_path):
    (tmp_path / f"notes{suffix}").write_text("These are only notes.\n" * 99)
    with pytest.raises(InputError, match=f"notes{suffix}"):
        open_image(tmp_path / f"notes{suffix}")


def test_an_absurd_size_is_refused_from_the_header(tmp_path):
    SAVERS["png"](tmp_path / "huge.png")
    data, body = (
        (tmp_path / "huge.png").read_bytes(),
        b"IHDR" + struct.pack(">IIB4x", 10**6, 10**6, 8),
    )
    header = data[:12] + body + struct.pack(">I", zlib.crc32(body))
    (tmp_path / "huge.png").write_bytes(header + data[33:])
    zarr.create_array(tmp_path / "huge.zarr", shape=(10**6, 10**6), chunks=(64, 64), dtype="u1")
    for name in "huge.png", "huge.zarr":
        with pytest.raises(InputError, match=f"{name}: .*past the limit"):
            open_image(tmp_path / name)
