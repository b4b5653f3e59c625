"""What a row of the table is, and the generated inputs that the rows share."""

import functools
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from click.testing import CliRunner

import csu_fast
from benchmarks.timing import WARM_ALLOCATOR
from csu_fast.cli import main
from csu_fast.noise.synthesis import generate_scene

_SCENE_SIDE = 509


class Contest(NamedTuple):
    ours: Callable
    yardstick: dict[Callable, float]  # its parts, and how many runs of each make one of ours


class Row(NamedTuple):
    interface: str
    feature: str
    input: str
    yardstick: str
    set_up: Callable[..., Contest]  # takes an empty folder
    each_thread_count: bool = True  # or only the greatest

    @property
    def label(self):
        return f"{self.interface} {self.feature} {self.input}"


def sides(shape):
    return "×".join(map(str, shape))


@functools.cache
def _scene():
    return generate_scene(_SCENE_SIDE, np.random.default_rng(7)).clip(0, 150).astype(np.float32)


def noisy(shape, dtype="uint16"):
    """One scene in every plane, so that a stack's planes are related. Three last make colour."""
    if shape[-1] == 3:
        return np.ascontiguousarray(np.moveaxis(noisy((3, *shape[:-1]), dtype), 0, -1))
    height, width = shape[-2:]
    scene = np.tile(_scene(), [math.ceil(side / _SCENE_SIDE) for side in (height, width)])
    scene = scene[:height, :width]
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    return (30 + scene + noise * np.sqrt(25 + scene)).clip(0, 255).astype(dtype)


@functools.cache
def trained(shape=(96, 96), **settings):
    """A model for inputs like one of this shape. Its speed does not depend on its training."""
    return csu_fast.train(noisy(shape), steps=8, device="cpu", **settings)


def saved(model, folder):
    model.save(path := folder / "model.safetensors")
    return path


def command(*arguments, output=None):
    """The command line in this process, which leaves the start-up to rows of its own."""

    def run():
        result = CliRunner().invoke(main, _words(arguments, output), catch_exceptions=False)
        assert result.exit_code == 0, result.output

    return run


def process(*arguments, output=None):
    """Python in a new process, as it runs once installed: from bytecode, on the usual allocator."""

    def run():
        unwanted = {"PYTHONDONTWRITEBYTECODE", *WARM_ALLOCATOR}
        environment = {name: os.environ[name] for name in os.environ.keys() - unwanted}
        words = [sys.executable, *_words(arguments, output)]
        done = subprocess.run(words, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


def _words(arguments, output):
    """Empties `output`, or a second run would find its work done."""
    if output is not None:
        shutil.rmtree(output, ignore_errors=True)
    return list(map(str, arguments))
