"""Whole processes that have next to nothing to do."""

import functools

import tifffile

from benchmarks.wide.rows import Contest, Row, noisy, process, saved, trained

_FIRST_PREDICTION = "import csu_fast, numpy; csu_fast.load({model!r}).predict(numpy.eye(64))"
# Python's arguments, and the import that it cannot do without.
STARTS = {
    "import csu_fast": (["-c", "import csu_fast"], "sys"),
    "the first prediction": (["-c", _FIRST_PREDICTION], "torch"),
    "--help": ("--help", "click"),
    "info": ("info", "torch"),
    "info IMAGE": ("info {image}", "torch"),
    "evaluate": ("evaluate {image} {image}", "tifffile"),
    "denoise --model": ("denoise {image} -o {output} --model {model}", "torch"),
    "denoise --steps 10": ("denoise {image} -o {output} --steps 10", "torch"),
}


def start(arguments, library, folder):
    tifffile.imwrite(image := folder / "image.tif", noisy((64, 64)))
    names = {"image": image, "model": str(saved(trained(), folder)), "output": folder / "out"}
    if isinstance(arguments, str):
        arguments = ["-m", "csu_fast", *arguments.split()]
    ours = process(*(word.format(**names) for word in arguments), output=names["output"])
    return Contest(ours, {process("-c", f"import {library}"): 1})


def rows():
    for name, (arguments, library) in STARTS.items():
        set_up = functools.partial(start, arguments, library)
        yield Row("process", name, "cold, 64×64", f"import {library}", set_up, False)
