"""The command line, from files to files. ND2, LIF, DNG and MATLAB files are not generated."""

import functools
import importlib

import imagecodecs
import mrcfile
import numpy as np
import tifffile
import torch
import zarr
from PIL import Image

import csu_fast
from benchmarks import size
from benchmarks.wide.arrays import BARE, PLANE, STACK, bare_networks, model_for
from benchmarks.wide.rows import Contest, Row, command, noisy, process, saved, sides, trained
from csu_fast import metrics

IN_MEMORY = "its library's read and write, and predict"
LARGE_PLANE, LARGE_STACK, COLOUR = (1193, 1601), (7, 467, 601), (701, 947, 3)
_GIGABYTE_SCALE = 0.25  # of benchmarks.size's jobs


def _tiff(**options):
    return tifffile.imread, functools.partial(tifffile.imwrite, **options)


def _read_picture(path):
    with Image.open(path) as picture:
        return np.asarray(picture)


def _write_zarr(path, image):
    zarr.create_array(path, data=image, chunks=(1, 256, 256), overwrite=True)


def _write_picture(path, image):
    if path.suffix == ".jpg":
        Image.fromarray(image).save(path, quality=98)
    else:
        path.write_bytes(imagecodecs.png_encode(image, level=3))


def _read_czi(path):
    from pylibCZIrw import czi

    with czi.open_czi(str(path)) as file:
        return file.read()[..., 0]


def _write_czi(path, image):
    from pylibCZIrw import czi

    if path.suffix != ".czi":  # a result is a TIFF
        return tifffile.imwrite(path, image)
    with czi.create_czi(str(path), exist_ok=True) as file:
        file.write(image[..., None])


_PICTURE = _read_picture, _write_picture
_MRC = mrcfile.read, functools.partial(mrcfile.write, overwrite=True)
_ZARR = lambda path: zarr.open_array(path)[:], _write_zarr
_IMAGEJ = _tiff(imagej=True, metadata={"axes": "TCYX"})
# The suffixes of the input and of the result, the reader and the writer, the shape and the dtype.
FORMATS = {
    "TIFF": (".tif", ".tif", _tiff(), LARGE_PLANE, "uint16"),
    "TIFF of floats": (".tif", ".tif", _tiff(), LARGE_PLANE, "float32"),
    "TIFF in colour": (".tif", ".tif", _tiff(), COLOUR, "uint8"),
    "TIFF with zlib": (".tif", ".tif", _tiff(compression="zlib"), LARGE_STACK, "uint16"),
    "TIFF in tiles": (".tif", ".tif", _tiff(tile=(128, 128)), LARGE_PLANE, "uint16"),
    "ImageJ hyperstack": (".tif", ".tif", _IMAGEJ, (9, 2, 293, 359), "uint16"),
    "OME-TIFF": (".ome.tif", ".ome.tif", _tiff(metadata={"axes": "ZYX"}), LARGE_STACK, "uint16"),
    "PNG": (".png", ".png", _PICTURE, LARGE_PLANE, "uint16"),
    "PNG in colour": (".png", ".png", _PICTURE, COLOUR, "uint8"),
    "JPEG": (".jpg", ".png", _PICTURE, COLOUR, "uint8"),
    "NPY": (".npy", ".npy", (np.load, np.save), LARGE_STACK, "float64"),
    "MRC": (".mrc", ".mrc", _MRC, LARGE_STACK, "float32"),
    "Zarr": (".zarr", ".zarr", _ZARR, LARGE_STACK, "uint16"),
    "CZI": (".czi", ".tif", (_read_czi, _write_czi), LARGE_PLANE, "uint16"),
}


def denoising(suffix, result_suffix, library, shape, dtype, folder, count=1, ensemble="none"):
    (read, write), model = library, model_for(shape)
    (inputs := folder / "in").mkdir()
    paths = [inputs / f"{number}{suffix}" for number in range(count)]
    for path in paths:
        write(path, noisy(shape, dtype))
    axes = "TCYX" if len(shape) == 4 else None

    def by_hand():
        result = model.predict(read(paths[0]), axes=axes, ensemble=ensemble)
        write(folder / f"result{result_suffix}", result)

    output = folder / "out"
    options = "--model", saved(model, folder), "--ensemble", ensemble, "--device", "cpu"
    return Contest(
        command("denoise", inputs, "-o", output, *options, output=output), {by_hand: count}
    )


def training(folder):
    tifffile.imwrite(file := folder / "in.tif", image := noisy(STACK))
    output, options = folder / "out", ("--steps", 30, "--device", "cpu")
    return Contest(
        command("train", file, "-o", output / "model.safetensors", *options, output=output),
        {lambda: csu_fast.train(image, steps=30, device="cpu"): 1},
    )


def evaluation(folder):
    paths = folder / "result.tif", folder / "reference.tif"
    for path, image in zip(paths, pair := noisy((2, *PLANE), "uint8"), strict=True):
        tifffile.imwrite(path, image)
    scores = {functools.partial(score, *pair): 1 for score in (metrics.psnr, metrics.ssim)}
    return Contest(command("evaluate", *paths), scores)


def rows():
    for name, (*kind, shape, dtype) in FORMATS.items():
        set_up = functools.partial(denoising, *kind, shape, dtype)
        yield Row("command", f"denoise {name}", f"{sides(shape)} {dtype}", IN_MEMORY, set_up)
    tiff = functools.partial(denoising, ".tif", ".tif", _tiff())
    for count, shape in (1, (64, 64)), (40, (131, 173)):
        set_up = functools.partial(tiff, shape, "uint16", count=count)
        yield Row("command", "denoise TIFF", f"{count} of {sides(shape)}", IN_MEMORY, set_up)
    set_up = functools.partial(tiff, shape := (421, 517), "uint16", ensemble="flips")
    yield Row("command", "denoise, ensemble flips", sides(shape), IN_MEMORY, set_up)
    yield Row("command", "train, 30 steps", sides(STACK), "the same in Python", training, False)
    yield Row("command", "evaluate", sides(PLANE), "the same in Python", evaluation, False)


def large_job(name, folder):
    (inputs := folder / "in").mkdir()
    size.JOBS[name](inputs, _GIGABYTE_SCALE)
    paths, model, output = list(inputs.iterdir()), trained(), folder / "out"
    with tifffile.TiffFile(paths[0]) as file:
        shape = len(paths), *file.series[0].shape
    options = "-o", output, "--model", saved(model, folder), "--device", "cpu"
    ours = process("-m", "csu_fast", "denoise", inputs, *options, output=output)
    return Contest(ours, bare_networks(model, shape))


def exporting(folder):
    importlib.import_module("csu_fast.export")  # or the row is left out
    (network,) = (model := trained()).networks.values()
    example, sizes = torch.rand(2, 1, 96, 128), dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    return Contest(
        command("export", saved(model, folder), "-o", folder / "model.onnx", "--overwrite"),
        {lambda: torch.onnx.export(network, (example,), dynamic_shapes=(sizes,), verbose=False): 1},
    )


def large_rows():
    for name in size.JOBS:
        job = f"benchmarks.size's {name} at scale {_GIGABYTE_SCALE}"
        yield Row("process", "denoise TIFF", job, BARE, functools.partial(large_job, name), False)
    yield Row("command", "export", "ONNX", "torch.onnx on the bare network", exporting, False)
