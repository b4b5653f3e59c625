"""Prediction, scoring and the report, on arrays in memory."""

import functools
import math

import numpy as np
import torch

from benchmarks.wide.rows import Contest, Row, noisy, sides, trained
from csu_fast import metrics
from csu_fast.engine import accelerate
from csu_fast.report import Report, Sample, write_report

BARE = "the bare network"
PLANE, STACK = (701, 947), (9, 211, 307)
DTYPES = "uint8", "int16", "int32", "float16", "float32", "float64"
PASSES = {"flips": 8, "masks": 6, "joint": 13, "fusion": 8}
_TEACHER_PASSES = 2  # in a fusion
_MOST_BARE_SIDE = 512


def bare_networks(model, shape, passes=1):
    teachers = [one for name, one in model.fusions.items() if name.startswith("teacher")]
    parts = [_bare(network, shape, passes) for network in model.networks.values()]
    return dict(parts + [_bare(teacher, shape, _TEACHER_PASSES) for teacher in teachers])


def _bare(network, shape, passes):
    """The network on an input that it takes as it is, and how many such make `shape`."""
    height, width = shape[-3:-1] if shape[-1] == 3 else shape[-2:]
    plane = [
        math.ceil(min(side, _MOST_BARE_SIDE) / network.alignment) * network.alignment
        for side in (height, width)
    ]
    values = network.channels * math.prod(plane)
    count = max(min(passes * math.prod(shape), _MOST_BARE_SIDE**2) // values, 1)
    images = torch.randn(count, network.channels * (1 + network.context), *plane)
    run = functools.partial(torch.no_grad()(accelerate(network, static=True)), images)
    return run, passes * math.prod(shape) / (count * values)


def model_for(shape, **settings):
    planes = (96, 96, 3) if shape[-1] == 3 else (*shape[:-2], 96, 96)
    return trained(planes, **settings)


def prediction(feature, shape, dtype="uint16", call="predict", wrap=None, settings=(), **options):
    def set_up(_):
        model, image = model_for(shape, **dict(settings)), noisy(shape, dtype)
        run = functools.partial(getattr(model, call), wrap(image) if wrap else image, **options)
        passes = PASSES.get(options.get("ensemble"), 1)
        return Contest(lambda: np.asarray(run()), bare_networks(model, shape, passes))

    return Row("Python", feature, f"{sides(shape)} {dtype}", BARE, set_up)


def as_dask(image):
    import dask.array

    return dask.array.from_array(image, (3, -1, -1))


def as_xarray(image):
    import xarray

    return xarray.DataArray(image, dims=["time", "y", "x"])


def score(name, _):
    import skimage.metrics

    image, reference = noisy((2, *PLANE), "uint8")
    theirs = {
        "psnr": skimage.metrics.peak_signal_noise_ratio,
        "ssim": functools.partial(skimage.metrics.structural_similarity, gaussian_weights=True),
    }
    ours = getattr(metrics, name)
    return Contest(lambda: ours(image, reference), {lambda: theirs[name](image, reference): 1})


def report(shape, folder):
    model, image = trained(), noisy(shape)

    def sample():
        return Sample("sample", image, model.predict(image), model.uncertainty(image))

    made = Report([sample()], curve=model.curve)
    return Contest(lambda: write_report(made, folder / "report.html"), {sample: 1})


def rows():
    for shape in (64, 64), (131, 173), PLANE, (37, 9001), (1709, 2311), (389, 541, 3):
        yield prediction("predict", shape)
    for shape in (150, 47, 59), STACK:
        yield prediction("predict a stack", shape)
    for dtype in DTYPES:
        yield prediction("predict", PLANE, dtype)
    for ensemble in PASSES:
        settings = {"fusion": "blend"} if ensemble == "fusion" else {}
        for shape in (64, 64), (277, 353):
            yield prediction(f"ensemble {ensemble}", shape, settings=settings, ensemble=ensemble)
    yield prediction("spread", (277, 353), call="spread", ensemble="flips")
    yield prediction("uncertainty", PLANE, call="uncertainty")
    yield prediction("predict in tiles of 300", PLANE, tile=300)
    yield prediction("predict a mosaic", (702, 946), settings={"bayer": True})
    yield prediction("predict a tensor", PLANE, "float32", wrap=torch.from_numpy)
    yield prediction("predict a dask array", STACK, wrap=as_dask)
    yield prediction("predict a DataArray", STACK, wrap=as_xarray)
    for name in "psnr", "ssim":
        set_up = functools.partial(score, name)
        yield Row("Python", name, f"{sides(PLANE)} uint8", "scikit-image", set_up, False)
    set_up = functools.partial(report, shape := (371, 383))
    yield Row("Python", "report", sides(shape), "denoising its sample", set_up, False)
