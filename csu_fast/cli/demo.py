"""`csu-fast demo`."""

from pathlib import Path
from typing import Any

import click
import numpy as np
import tifffile
from numpy.typing import NDArray

from csu_fast.cli.denoise import denoise_files
from csu_fast.cli.job import checking_the_call
from csu_fast.errors import InputError
from csu_fast.io.image_file import reading
from csu_fast.io.partials import replacing
from csu_fast.metrics import psnr
from csu_fast.noise.synthesis import generate_scene, photograph


def run_demo(output: Path, **options: Any) -> int:
    rng = np.random.default_rng(0)
    samples = {
        output / "noisy" / f"sample-{number}.tif": photograph(generate_scene(384, rng), rng)
        for number in range(4)
    }
    for path, (noisy, _) in samples.items():
        if not path.exists():
            with replacing(path) as temporary:
                tifffile.imwrite(temporary, noisy)
        with checking_the_call(), reading(path):
            if not np.array_equal(tifffile.imread(path), noisy):
                raise InputError(path, "is not the demo's own file; choose another folder with -o")

    results = output / "denoised"
    status = denoise_files(list(samples), results, overwrite=True, **options)
    if status == 0:
        for path, (noisy, truth) in samples.items():
            before, after = _psnr(noisy, truth), _psnr(tifffile.imread(results / path.name), truth)
            click.echo(f"{results / path.name}: {before:.1f} dB before, {after:.1f} dB after")
    return status


def _psnr(image: NDArray, truth: NDArray) -> float:
    return psnr(image, truth, peak=np.ptp(truth))
