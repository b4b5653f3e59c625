"""Whether reading the next pool keeps up with training on this one, on generated JPEGs.

python -m benchmarks.loading [--files N] [--device cuda]
"""

import tempfile
import time
from pathlib import Path

import click
import imagecodecs
import numpy as np

from benchmarks.timing import print_header, print_row
from csu_fast.inference.devices import resolve_device
from csu_fast.noise.synthesis import generate_leaves
from csu_fast.training.budget import Budget
from csu_fast.training.config import configure
from csu_fast.training.drawing import noisy_groups
from csu_fast.training.job import TrainingJob
from csu_fast.training.lessons import Lessons
from csu_fast.training.loop import Training
from csu_fast.training.survey import survey


def timed(function):
    began = time.perf_counter()
    return function(), time.perf_counter() - began


@click.command()
@click.option("--files", default=600, show_default=True)
@click.option("--device", default="cpu")
def main(files, device):
    rng, device = np.random.default_rng(0), resolve_device(device)
    picture = np.moveaxis(generate_leaves(500, rng, colour=True), 0, 2)[:375]
    photograph = imagecodecs.jpeg_encode(rng.normal(255 * picture, 3).clip(0, 255).astype("u1"), 90)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.jpg") for number in range(files)]
        for path in paths:
            path.write_bytes(photograph)
        inputs, surveying = timed(lambda: [survey(path, None) for path in paths])
        print(f"Measuring takes {1e3 * surveying / files:.1f} ms a file.")
        print_header("recipe", "reading a pool, s", "training on it, s")
        for name, recipe in {"default": {}, "paper-srgb": {"preset": "paper-srgb"}}.items():

            def job_of(steps, files=inputs, recipe=recipe):
                settings = configure(add_noise="gaussian:25", steps=steps, **recipe)[0]
                return TrainingJob(files, settings, device)

            job = job_of(10**6)
            ((kind, groups),) = noisy_groups(job).items()
            lessons = Lessons(job, kind, groups, Budget(job.steps, None), 1.0, None)
            reading, marks = timed(lambda lessons=lessons: lessons.pool(0))[1], []
            Training(
                job_of(60, inputs[:4]), progress=lambda *_, m=marks: m.append(time.perf_counter())
            ).run()
            step = np.median(np.diff(marks)[-20:])  # of the last stage
            print_row(
                name, f"{reading:.1f}", f"{step * lessons.round_length(lessons.stages[-1]):.0f}"
            )


if __name__ == "__main__":
    main()
