"""Memory and time against the size of a job, on generated files.

    python -m benchmarks.size [--scale 0.01] [--only plane] [--folder DIR]

At full scale it needs 11 GB of disk. It exits with status 1 if a target is missed.
"""

import argparse
import contextlib
import functools
import math
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import psutil
import tifffile

MOST_BYTES = 1.5e9
LEAST_SHARE_OF_RATE = 0.85
FRAME = 1024


def noisy_rows(count, width):
    """Cheap to make: a few rows of photon counts, over and over."""
    brightness = 200 + 150 * np.sin(np.arange(width) / 20)
    rows = np.random.default_rng(0).poisson(brightness, (251, width)).astype(np.uint16)
    return (rows[row % len(rows)].tobytes() for row in range(count))


def write_tiff(path, *shape):
    rows = noisy_rows(math.prod(shape[:-1]), shape[-1])
    tifffile.imwrite(
        path, rows, shape=shape, dtype=np.uint16, photometric="minisblack", bigtiff=True
    )


def make_stack(folder, scale):
    frames = math.ceil(scale * 2**32 / (2 * FRAME**2))
    write_tiff(folder / "stack.tif", frames, FRAME, FRAME)
    return f"{frames} frames of {FRAME}²"


def make_plane(folder, scale):
    side = round(20_000 * math.sqrt(scale))
    write_tiff(folder / "plane.tif", side, side)
    return f"a plane of {side:,}²"


def make_files(folder, scale, side):
    count = math.ceil(10_000 * scale)
    for number in range(count):
        write_tiff(folder / f"{number:05}.tif", side, side)
    return f"{count:,} files of {side}²"


JOBS = {
    "stack": make_stack,
    "plane": make_plane,
    "files": functools.partial(make_files, side=512),
    "small-files": functools.partial(make_files, side=256),
}


def peak_bytes(*arguments):
    """Of the whole command, in a process of its own, with what its workers add."""
    command = [sys.executable, "-m", "csu_fast", "denoise", *map(str, arguments)]
    with (
        psutil.Popen(command, stderr=subprocess.PIPE, text=True) as process,
        ThreadPoolExecutor(1) as reader,
    ):
        messages, together = reader.submit(process.stderr.read), 0
        while wait([messages], timeout=0.2).not_done:
            with contextlib.suppress(psutil.Error):  # a process that has just ended
                added = sum(worker.memory_full_info().uss for worker in process.children())
                together = max(together, process.memory_info().rss + added)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(messages.result())
    return max(together, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def seconds_from_files(folder, output, model_file, device):
    from csu_fast.cli.denoise import denoise_files

    began = time.perf_counter()
    if denoise_files([folder], output, device, model_file):
        sys.exit(f"{folder} was not denoised")
    return time.perf_counter() - began


def seconds_in_memory(folder, model):
    """With the number of pixels."""
    arrays = [tifffile.imread(path) for path in folder.iterdir()]
    model.predict(arrays[0])  # warms the engine up for both contenders
    began = time.perf_counter()
    for array in arrays:
        model.predict(array)
    return time.perf_counter() - began, sum(array.size for array in arrays)


def measure_memory(work, options):
    print("| Job, with training | Peak memory |\n|---|---|")
    peaks = []
    for name in options.only:
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            (noisy := Path(scratch, "in")).mkdir()
            title, output = JOBS[name](noisy, options.scale), Path(scratch, "out")
            training = "--steps", options.steps, "--device", options.device
            peaks.append(peak_bytes(noisy, "-o", output, *training))
        print(f"| {title} | {peaks[-1] / 1e9:.2f} GB |", flush=True)
    return max(peaks) < MOST_BYTES


def measure_time(work, options):
    """At a hundredth and a tenth of the size, so that the larger fits in memory."""
    import csu_fast

    model_file, shares = work / "model.safetensors", []
    rows = np.frombuffer(b"".join(noisy_rows(256, 256)), np.uint16).reshape(256, 256)
    model = csu_fast.train(rows, steps=10, device=options.device)
    model.save(model_file)
    lines = [
        "\n| Job | Seconds | MP/s from files | MP/s in memory | Share |\n|---|---|---|---|---|"
    ]
    for name in options.only:
        for scale in options.scale / 100, options.scale / 10:
            with tempfile.TemporaryDirectory(dir=work) as scratch:
                (noisy := Path(scratch, "in")).mkdir()
                title = JOBS[name](noisy, scale)
                held, pixels = seconds_in_memory(noisy, model)
                filed = seconds_from_files(noisy, Path(scratch, "out"), model_file, options.device)
            rates = " | ".join(f"{pixels / seconds / 1e6:.2f}" for seconds in (filed, held))
            lines.append(f"| {title} | {filed:.2f} | {rates} | {held / filed:.0%} |")
        shares.append(held / filed)
    print("\n".join(lines))
    return min(shares) >= LEAST_SHARE_OF_RATE


# Memory goes first: a child's peak starts from its parent's, which torch would raise.
MEASURES = {"memory": measure_memory, "time": measure_time}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1, help="of every job's size")
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--measure", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--steps", type=int, default=2000, help="of training")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", help="for the files, in place of the temporary folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as work:
        met = [
            one(Path(work), options) for name, one in MEASURES.items() if name in options.measure
        ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
