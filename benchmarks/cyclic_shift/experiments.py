"""Training and scoring one cell of a table. Models are kept, so that tables share their cells."""

import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import torch

import csu_fast
from csu_fast import metrics
from csu_fast.noise.models import NoiseModel


def _with_student(method, form, **more):
    return {"method": method, "cyclic_shift": form, **more}


COLUMNS = {
    "N2V": {"method": "n2v"},
    "Nr2N": {"method": "noisier2noise"},
    "R2R": {"method": "r2r"},
    "NBR": {"method": "nbr"},
    "B2UB": {"method": "b2ub"},
    "CSU(N2V)": _with_student("n2v", "paper"),
    "CSU(NBR)": _with_student("nbr", "paper"),
    "CSU(B2UB)": _with_student("b2ub", "paper"),
    "CS(NBR)": _with_student("nbr", "paper", uncertainty_loss="none"),
    "corrected(N2V)": _with_student("n2v", "corrected"),
    "corrected(NBR)": _with_student("nbr", "corrected"),
    "default": {"method": "csu"},
    "N2N": {"method": "n2n"},
    "N2C": {"method": "supervised"},
}
# By kind: the training folder, and the test sets that are used if the data folder has them.
SETS = {
    "colour": ("BSD500_train_color", ("Kodak24", "BSD300", "Set14")),
    "grey": ("Train400", ("BSD68", "Set12", "Urban100")),
}


@functools.cache
def images(folder, kind):
    """Of one kind only: the paper's colour tables leave out Set14's grey images."""
    paths = sorted(path for path in folder.iterdir() if path.suffix in (".png", ".jpg"))
    found = (imagecodecs.imread(path) for path in paths)
    return [image for image in found if image.ndim == (3 if kind == "colour" else 2)]


def corrupt(clean, noise, number):
    """Unclipped float32, with its own fixed draw for each `number`."""
    planes = torch.from_numpy(np.atleast_3d(clean)).permute(2, 0, 1)[None] / 255
    noisy = NoiseModel.parse(noise, 255).add_to(planes, torch.tensor([2027, number])) * 255
    return noisy[0].permute(1, 2, 0).reshape(clean.shape).numpy()


@dataclass(frozen=True)
class Lab:
    data: Path
    out: Path
    seconds: float
    preset: bool  # the paper's networks and optimiser, in place of ours

    def test_sets(self, kind):
        return [name for name in SETS[kind][1] if (self.data / name).is_dir()]

    def _file(self, suffix, *key):
        name = hashlib.sha256(repr((self.seconds, self.preset, *key)).encode()).hexdigest()[:12]
        return self.out / "cells" / f"{name}.{suffix}"

    def model(self, kind, noise, column, seed=0):
        """Self-supervised methods get one fixed noisy copy. N2N and N2C get fresh noise."""
        if not (path := self._file("safetensors", kind, noise, column, seed)).exists():
            settings = {"cyclic_shift": "none", "white": 255} | COLUMNS[column]
            if column == "default":
                settings = {}
            elif self.preset:
                settings["preset"] = "paper-srgb" if kind == "colour" else "paper-grey"
            if kind == "raw":
                data, settings = self._sidd_training(settings)
            else:
                data = images(self.data / SETS[kind][0], kind)
                if column == "default":
                    data = [corrupt(image, noise, -1 - n) for n, image in enumerate(data)]
                else:
                    settings["add_noise"] = noise
            csu_fast.train(data, seconds=self.seconds, seed=seed, **settings).save(path)
        return csu_fast.load(path)

    def score(self, kind, noise, column, test_set, seed=0, test_noise=None):
        """Mean PSNR and SSIM of 8-bit results."""
        path = self._file("json", kind, noise, column, seed, test_set, test_noise or noise)
        if not path.exists():
            model, scores = self.model(kind, noise, column, seed), []
            for number, clean in enumerate(images(self.data / test_set, kind)):
                result = model.predict(corrupt(clean, test_noise or noise, number))
                pair = [
                    np.atleast_3d(x).transpose(2, 0, 1)
                    for x in (metrics.as_stored(result, 255, True), clean)
                ]
                scores.append((metrics.psnr(*pair), 0 if test_noise else metrics.ssim(*pair)))
            path.write_text(json.dumps(np.mean(scores, axis=0).tolist()))
        return json.loads(path.read_text())

    def _sidd_training(self, settings):
        noisy = sorted(self.data.rglob("*NOISY_RAW*.MAT"))
        settings = (
            settings
            | {"bayer": True, "white": 1}
            | ({"preset": "paper-raw"} if self.preset else {})
        )
        if settings.get("method") == "supervised":
            settings["targets"] = [p.with_name(p.name.replace("NOISY", "GT")) for p in noisy]
        return noisy, settings

    def score_sidd(self, column):
        """On the validation blocks, as floats."""
        from pymatreader import read_mat

        names = "ValidationNoisyBlocksRaw", "ValidationGtBlocksRaw"
        noisy, clean = (read_mat(self.data / f"{name}.mat")[name] for name in names)
        results = self.model("raw", None, column).predict(noisy).clip(0, 1)
        blocks = zip(*(x.reshape(-1, *x.shape[-2:]) for x in (results, clean)), strict=True)
        return np.mean(
            [(metrics.psnr(*pair, 1), metrics.ssim(*pair, 1)) for pair in blocks], axis=0
        )
