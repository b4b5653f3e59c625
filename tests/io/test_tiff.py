"""Every form of TIFF keeps what it holds besides its intensities."""

import struct
import zlib

import numpy as np
import pytest
import tifffile

from csu_fast import InputError
from csu_fast.io import series
from csu_fast.io.formats import open_image
from tests.io.files import assert_alike, channel_names, halved, noise, ome_pixels, pixels

pytestmark = pytest.mark.codecs

RAMP = np.outer([0, 257, 128], np.arange(256)).astype(np.uint16)
PLANAR = {"photometric": "rgb", "planarconfig": "separate"}
FORMS = {
    "three frames": ((3, 40, 50), "u2", {"photometric": "minisblack"}),
    "one column": ((5, 40, 1), "u2", {"photometric": "minisblack", "compression": "lzw"}),
    "planar": ((2, 3, 40, 50), "u2", PLANAR),
    "planar strips": ((3, 40, 50), "u1", PLANAR | {"compression": "lzw", "rowsperstrip": 7}),
    "planar tiles": ((3, 40, 50), "u2", PLANAR | {"compression": "zlib", "tile": (16, 32)}),
    "predictor": ((40, 50), "f4", {"compression": "zlib", "predictor": True, "byteorder": ">"}),
    "signed": ((40, 50), "i2", {"compression": "packbits"}),
    "white is zero": ((40, 50), "u1", {"photometric": "miniswhite"}),
    "cmyk": ((40, 50, 4), "u1", {"photometric": "separated"}),
    "jpeg": ((40, 50, 3), "u1", {"compression": "jpeg", "rowsperstrip": 16}),
    "jpeg 2000": ((40, 50), "u2", {"compression": "jpeg2000", "tile": (32, 32)}),
    "volume": ((20, 40, 50), "u2", {"tile": (16, 16, 16), "compression": "zlib"}),
    "lut": ((5, 40, 50), "u1", {"photometric": "palette", "colormap": RAMP}),
}


@pytest.mark.parametrize("dtype", [None, "f4"])
@pytest.mark.parametrize("form", FORMS)
def test_a_form_is_kept_and_never_compressed_lossily(form, dtype, either_size, tmp_path):
    shape, stored, options = FORMS[form]
    path, tags = tmp_path / "a.tif", {"description": "mouse 3", "datetime": "2020:01:02 03:04:05"}
    options = options | tags | {"metadata": None, "resolution": (3, 7), "resolutionunit": 3}
    if form == "one column":
        options |= {"planarconfig": "contig", "extrasamples": ()}
    tifffile.imwrite(path, noise(*shape, dtype=stored), **options)
    result = halved(path, dtype)
    assert_alike(path, result, dtype)
    with tifffile.TiffFile(path) as before, tifffile.TiffFile(result) as after:
        assert np.array_equal(after.asarray(), before.asarray() // 2)
        old, new = before.pages[0], after.pages[0]
        for name in "description", "datetime", "colormap", "planarconfig":
            assert np.array_equal(getattr(new, name), getattr(old, name))
        assert new.photometric == old.photometric or form in ("jpeg", "lut")


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("dtype", [None, "f4"])
def test_imagej_keeps_its_luts_labels_and_units(dtype, is_large, tmp_path, monkeypatch):
    if is_large:
        monkeypatch.setattr("csu_fast.io.tiff_writer.CLASSIC_TIFF_BYTES", 5000)
    stated = {"axes": "TCYX", "unit": "um", "finterval": 0.5, "mode": "composite"}
    stated |= {"LUTs": [(RAMP >> 8).astype("u1")] * 2, "Labels": list("αβγδεζ"), "Info": "µ"}
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, noise(3, 2, 20, 30), imagej=True, metadata=stated, byteorder=">")
    result = halved(path, dtype)
    assert_alike(path, result, dtype)
    with tifffile.TiffFile(result) as after:
        assert (len(after.pages), after.is_bigtiff) == (1 if is_large else 6, False)
        assert np.array_equal(after.asarray(), noise(3, 2, 20, 30) // 2)


@pytest.mark.parametrize("ome", [False, True])
@pytest.mark.parametrize("layout", [{}, {"tile": (16, 16), "compression": "zlib"}])
def test_a_pyramid_is_rebuilt_from_the_result(ome, layout, either_size, tmp_path):
    path, full = tmp_path / "a.tif", noise(2, 65, 80)
    with tifffile.TiffWriter(path, ome=ome) as writer:
        for _ in range(2):
            writer.write(full, subifds=2, metadata={"axes": "CYX"}, **layout)
            for factor in 2, 4:
                writer.write(
                    full[:, :64:factor, ::factor], subfiletype=1, metadata={"axes": "CYX"}, **layout
                )
    result = halved(path)
    assert_alike(path, result)
    means = (full // 2)[:, :64].reshape(2, 16, 4, 20, 4).mean(axis=(2, 4))
    assert np.array_equal(tifffile.imread(result, series=1, level=2), np.rint(means))


def test_a_half_size_page_is_an_image_and_thumbnails_masks_and_palettes_pass_through(tmp_path):
    path, jumbled = tmp_path / "a.tif", np.random.default_rng(0).permuted(RAMP, axis=1)
    pages = [
        (noise(64, 64), {}),
        (noise(32, 32), {}),
        (noise(9, 11, 3, dtype="u1"), {"subfiletype": 1}),
        (noise(64, 64) > 120, {"subfiletype": 4, "compression": "zlib"}),
        (noise(20, 20, dtype="u1"), {"photometric": "palette", "colormap": jumbled}),
    ]
    with tifffile.TiffWriter(path) as writer:
        for image, options in pages:
            writer.write(image, metadata=None, **options)
    with tifffile.TiffFile(halved(path)) as after:
        for number, (page, (image, options)) in enumerate(zip(after.pages, pages, strict=True)):
            assert np.array_equal(page.asarray(), image // 2 if number < 2 else image)
            assert page.subfiletype == options.get("subfiletype", 0)


@pytest.mark.parametrize("imagej", [False, True])
def test_an_indexed_colour_picture_is_refused(imagej, tmp_path):
    jumbled = np.random.default_rng(0).permuted(RAMP, axis=1)
    tifffile.imwrite(tmp_path / "a.tif", noise(9, 9, dtype="u1"), colormap=jumbled, imagej=imagej)
    with pytest.raises(InputError, match="index a palette"):
        open_image(tmp_path / "a.tif")


def ome_set(folder, with_companion):
    """Two positions of two channels, a file for each plane."""
    head = '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{}">'
    images = "".join(
        f'<Image ID="Image:{p}"><Pixels ID="Pixels:{p}" DimensionOrder="XYCZT" Type="uint16"'
        f' SizeX="30" SizeY="20" SizeC="2" SizeZ="1" SizeT="1" PhysicalSizeX="{p + 1}">'
        '<Channel Name="DAPI"/><Channel Name="GFP"/>'
        + "".join(
            f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1">'
            f'<UUID FileName="p{p}c{c}.ome.tif">urn:uuid:{p}{c}</UUID></TiffData>'
            for c in (0, 1)
        )
        + "</Pixels></Image>"
        for p in (0, 1)
    )
    folder.mkdir()
    if with_companion:
        (folder / "set.companion.ome").write_text(f"{head.format('set')}{images}</OME>")
        images = '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:set"/>'
    for p, c in np.ndindex(2, 2):
        tifffile.imwrite(
            folder / f"p{p}c{c}.ome.tif",
            noise(2, 2, 20, 30)[p, c],
            description=f"{head.format(f'{p}{c}')}{images}</OME>",
            metadata=None,
            compression="zlib" if c else None,
        )


@pytest.mark.parametrize("with_companion", [False, True])
def test_a_set_of_files_is_done_once(with_companion, cli, model, model_file, tmp_path):
    ome_set(tmp_path / "in", with_companion)
    call = "denoise", tmp_path / "in", "-o", tmp_path / "out", "--model", model_file
    assert cli(*call).exit_code == 0
    (result,) = (tmp_path / "out").glob("*.tif")
    for p, stated in enumerate(ome_pixels(result)):
        assert (stated["PhysicalSizeX"], channel_names(stated)) == (p + 1, ["DAPI", "GFP"])
        expected = model.predict(noise(2, 2, 20, 30)[p], axes="CYX")
        assert np.array_equal(tifffile.imread(result, series=p), expected)
    (tmp_path / "in" / "p1c1.ome.tif").touch()
    assert "another input" in cli(*call).stderr


def test_a_set_may_lack_a_whole_position_but_not_a_plane(tmp_path):
    ome_set(tmp_path / "in", with_companion=False)
    (tmp_path / "in" / "p0c1.ome.tif").unlink()
    with pytest.raises(InputError, match="1 of its 2 planes are missing"):
        open_image(tmp_path / "in" / "p1c0.ome.tif")
    (tmp_path / "in" / "p0c0.ome.tif").unlink()
    result = halved(tmp_path / "in" / "p1c0.ome.tif")
    assert [stated["PhysicalSizeX"] for stated in ome_pixels(result)] == [2]
    assert np.array_equal(pixels(result), noise(2, 2, 20, 30)[1:] // 2)


def test_a_slide_becomes_ome_tiff_with_its_pixel_size_levels_and_thumbnail(tmp_path):
    path, slide = tmp_path / "a.svs", noise(64, 96, 3, dtype="u1")
    options = {"metadata": None, "description": "Aperio Image Library\n96x64|MPP = 0.25"}
    with tifffile.TiffWriter(path) as writer:
        writer.write(slide, tile=(16, 16), **options)
        writer.write(slide[:8, :12], **options)
        writer.write(slide[::4, ::4], tile=(16, 16), **options)
    result = halved(path)
    assert (result.name, ome_pixels(result)[0]["PhysicalSizeY"]) == ("a.svs.ome.tif", 0.25)
    assert tifffile.imread(result, level=1).shape == (16, 24, 3)
    assert np.array_equal(tifffile.imread(result, series=1), slide[:8, :12])


def test_a_metamorph_stack_keeps_its_calibration(tmp_path):
    path, planes = tmp_path / "a.stk", 3
    tags = [
        (33628, 4, 8, [0] * 8, True),
        (33629, 5, 9, [1, 2, 2450000, 0, 2450000, 0] * planes, True),
    ]
    tifffile.imwrite(
        path, noise(planes, 20, 30), photometric="minisblack", truncate=True, extratags=tags
    )
    with tifffile.TiffFile(path, is_stk=False) as tiff:
        own, steps, words = (tiff.pages[0].tags[code] for code in (33628, 33629, 270))
    # MetaMorph's tags count entries where TIFF counts values, and point into the file.
    data = bytearray(path.read_bytes())
    end = len(data)
    struct.pack_into("<I", data, own.offset + 4, 4)
    struct.pack_into("<I", data, steps.offset + 4, planes)
    struct.pack_into("<8I", data, own.valueoffset, 3, 1, 4, end, 5, end, 6, end + 8)
    data[words.valueoffset] = ord(" ")
    path.write_bytes(data + struct.pack("<3I3s", 1, 4, 3, b"um"))
    result = halved(path)
    stated = ome_pixels(result)[0]
    assert [stated[key] for key in ("SizeZ", "PhysicalSizeX", "PhysicalSizeZ")] == [3, 0.25, 0.5]
    assert np.array_equal(tifffile.imread(result), noise(planes, 20, 30) // 2)


def test_ome_xml_that_is_cut_off_is_not_passed_over(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(2, 5, 20, 30), ome=True)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(InputError, match="cut short"):
        open_image(path)


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_an_lsm_becomes_ome_tiff_with_its_channels_and_voxel_size(compression, tmp_path):
    stack, info = noise(4, 3, 20, 30), np.zeros((), tifffile.TIFF.CZ_LSMINFO)
    stated = {"MagicNumber": 67127628, "StructureSize": info.nbytes, "ThumbnailX": 8}
    stated |= {"DimensionX": 30, "DimensionY": 20, "DimensionZ": 4, "DimensionChannels": 3}
    stated |= {"DimensionTime": 1, "ThumbnailY": 8, "VoxelSizeX": 2e-7, "VoxelSizeZ": 1e-6}
    for name, value in stated.items():
        info[name] = value
    options = {"planarconfig": "separate", "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.lsm") as writer:
        for plane in stack:
            tags = [(34412, 1, info.nbytes, info.tobytes(), True)]
            writer.write(
                plane, photometric="rgb", extratags=tags, compression=compression, **options
            )
            writer.write(noise(3, 8, 8, dtype="u1"), photometric="rgb", subfiletype=1, **options)
    result = halved(tmp_path / "a.lsm")
    with tifffile.TiffFile(result) as after:
        assert (after.series[0].axes, after.pages[0].shape) == ("ZCYX", (20, 30))
        assert np.array_equal(after.asarray(), stack // 2)
        assert np.array_equal(after.asarray(series=1)[3], noise(3, 8, 8, dtype="u1"))
    voxel = [ome_pixels(result)[0][f"PhysicalSize{axis}"] for axis in "XZ"]
    assert voxel == pytest.approx([0.2, 1])


def test_a_strip_that_decodes_short_is_refused(tmp_path):
    short = iter([zlib.compress(bytes(100))])
    tifffile.imwrite(tmp_path / "a.tif", short, shape=(32, 32), dtype="u1", compression="zlib")
    with pytest.raises(InputError, match=r"a\.tif"):
        pixels(tmp_path / "a.tif")


@pytest.mark.parametrize("side", [30_000, 10**9])
@pytest.mark.parametrize("layout", [{}, {"compression": "zlib"}, {"tile": (16, 16)}])
def test_a_header_that_claims_too_much_is_refused(side, layout, tmp_path):
    tifffile.imwrite(tmp_path / "huge.tif", noise(32, 32), metadata=None, **layout)
    with tifffile.TiffFile(tmp_path / "huge.tif", mode="r+b") as tiff:
        for name in "ImageWidth", "ImageLength":
            tiff.pages[0].tags[name].overwrite(side)
    with pytest.raises(InputError, match=r"huge\.tif: .*(limit|cut short|too few)"):
        open_image(tmp_path / "huge.tif")


@pytest.mark.parametrize("odd", [{"compression": "zlib"}, {"data": noise(20, 30, dtype="f4")}])
def test_one_unlike_page_among_many_is_read_as_it_is(odd, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for number in range(12):
            writer.write(**{"data": noise(20, 30)} | (odd if number == 4 else {}), metadata=None)
    planes = [plane for one in pixels(tmp_path / "a.tif") for plane in one.reshape(-1, 20, 30)]
    assert np.array_equal(np.floor(planes), [noise(20, 30)] * 12)


@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_pages_that_the_metadata_does_not_list_are_named(kind, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(5, 20, 30), **{kind: True})
    with open_image(path) as file:
        assert file.left_out == ()
    tifffile.imwrite(path, noise(2, 20, 30), append="force", metadata=None)
    with open_image(path) as file:
        assert file.left_out == ("2 pages that its metadata does not list",)


def test_a_bare_array_keeps_the_samples_that_were_asked_for(tmp_path):
    grey = {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "bands.tif", noise(20, 30, 5), **grey)
    tifffile.imwrite(tmp_path / "alpha.tif", noise(20, 30, 2), extrasamples=["unassalpha"], **grey)
    for name, groups in ("bands.tif", 5), ("alpha.tif", 1):
        with open_image(tmp_path / name) as file:
            assert file.series[0].layout == (1, groups, 1, 20, 30)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_gel_scan_is_read_on_its_linear_scale(compression, tmp_path):
    tags = [(33445, 4, 1, 2, True), (33446, 5, 1, (1, 4), True)]  # square roots, and a scale
    options = {"extratags": tags, "compression": compression, "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", noise(20, 30), **options)
    assert np.array_equal(tifffile.imread(halved(tmp_path / "a.tif")), noise(20, 30) ** 2.0 // 8)


@pytest.mark.parametrize("layout", [{}, PLANAR])
def test_one_strip_of_packed_values_is_not_decoded_whole(layout, tmp_path, monkeypatch):
    image = noise(3, 40, 51)
    bits = (image[..., None] >> np.arange(11, -1, -1)) & 1
    options = {"photometric": "minisblack", "metadata": None} | layout
    tifffile.imwrite(tmp_path / "a.tif", np.packbits(bits.reshape(3, 40, -1), axis=2), **options)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as tiff:
        for page in tiff.pages:
            page.tags["ImageWidth"].overwrite(51)
            page.tags["BitsPerSample"].overwrite((12,) * page.samplesperpixel)
    monkeypatch.setattr("csu_fast.io.tiff_pixels.BAND_VALUES", 500)
    monkeypatch.setattr("csu_fast.io.tiff_pixels._LEAST_CHUNK_VALUES", 350)
    monkeypatch.setitem(series._LIMITS, "a piece that is read whole", 9)
    assert np.array_equal(pixels(tmp_path / "a.tif")[0], image)


def test_the_padding_of_tiles_counts_towards_a_bigtiff(tmp_path, monkeypatch):
    monkeypatch.setattr("csu_fast.io.tiff_writer.CLASSIC_TIFF_BYTES", 5000)
    tifffile.imwrite(tmp_path / "a.tif", noise(33, 33), tile=(32, 32))
    with tifffile.TiffFile(halved(tmp_path / "a.tif")) as result:
        assert result.is_bigtiff
