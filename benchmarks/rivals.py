"""Other tools, from a folder of TIFFs to a folder of TIFFs. Runs in an environment of its own:

pip install careamics==0.3.5 bm3d
python benchmarks/rivals.py TOOL NOISY OUT [SECONDS or, for BM3D, SIGMA]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile


def by_bm3d(images, sigma):
    import bm3d

    return [
        (bm3d.bm3d if x.ndim == 2 else bm3d.bm3d_rgb)(x / 255, sigma / 255) * 255 for x in images
    ]


def by_careamics(images, seconds, tuned):
    """As it comes, or N2V2 with more masked pixels, smaller batches and a falling rate."""
    from careamics import CAREamist
    from careamics.config import create_advanced_n2v_config

    colour = images[0].ndim == 3
    options = {"batch_size": 16, "trainer_params": {}}
    if tuned:
        epochs = max(round(seconds / 1.5), 3)  # of 25 steps, which take about 1.5 s on 2 cores
        options = {
            "batch_size": 4,
            "use_n2v2": True,
            "masked_pixel_percentage": 6.0,
            "num_steps": 25,
            "optimizer_params": {"lr": 5e-4},
            "lr_scheduler": "StepLR",
            "lr_scheduler_params": {"step_size": epochs // 3, "gamma": 0.35},
            "trainer_params": {},
        }
    options["trainer_params"] |= {"max_time": {"seconds": seconds}, "enable_progress_bar": False}
    config = create_advanced_n2v_config(
        "scoreboard",
        "array",
        "YXC" if colour else "YX",
        (64, 64),
        num_epochs=100_000,
        n_channels=3 if colour else None,
        num_workers=0,
        seed=1,
        **options,
    )
    with tempfile.TemporaryDirectory() as folder:
        careamist = CAREamist(config, work_dir=folder)
        careamist.train(train_data=images)
        began = time.perf_counter()
        results, _ = careamist.predict(images, batch_size=1, tile_size=None)
        print(sum(x.size for x in images) / (time.perf_counter() - began) / 1e6, "MP/s")
    return results


def main(tool, noisy, out, amount):
    paths = sorted(Path(noisy).glob("*.tif"))
    images = [tifffile.imread(path).astype(np.float32) for path in paths]
    if tool == "bm3d":
        results = by_bm3d(images, float(amount))
    else:
        results = by_careamics(images, float(amount), tuned=tool == "careamics-n2v2")
    Path(out).mkdir()
    for path, image, result in zip(paths, images, results, strict=True):
        tifffile.imwrite(Path(out) / path.name, np.float32(result).reshape(image.shape))


if __name__ == "__main__":
    main(*sys.argv[1:])
