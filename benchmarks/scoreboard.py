"""PSNR and SSIM against the wall time of the whole command, for csu-fast and its rivals.

python -m benchmarks.scoreboard DATA set12:20,60 set12:bm3d:25 fmd_confocal:careamics:120

An entry is SET[:TOOL]:AMOUNTS. An amount is seconds of training, "default", or BM3D's σ. Rows add
up in the output folder, which gets the table and the plot.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import tifffile
from matplotlib.figure import Figure

import csu_fast
from benchmarks import datasets, intervals
from benchmarks.timing import print_header, print_row, race
from csu_fast import metrics

OURS = "csu-fast"


def command_for(tool, amount, noisy, out, rivals_python):
    if tool != OURS:
        return [rivals_python, Path(__file__).with_name("rivals.py"), tool, noisy, out, amount]
    budget = [] if amount == "default" else ["--time", amount]
    return [sys.executable, "-m", "csu_fast", "denoise", noisy, "-o", out, *budget]


def scores(result, truth):
    """The means over its frames, with colours together."""
    planes = [np.moveaxis(x, -1, 0)[None] if x.shape[-1] == 3 else x for x in (result, truth)]
    frames = [x.reshape(-1, *x.shape[-2 - (x.ndim == 4) :]) for x in planes]
    each = [
        (datasets.psnr(*p), metrics.ssim(p[0].clip(0, 255), p[1]))
        for p in zip(*frames, strict=True)
    ]
    return np.mean(each, axis=0)


def run(name, pairs, tool, amount, rivals_python):
    with tempfile.TemporaryDirectory() as folder:
        noisy, out = Path(folder, "noisy"), Path(folder, "out")
        noisy.mkdir()
        for stem, (image, _) in pairs.items():
            tifffile.imwrite(noisy / f"{stem}.tif", image)
        began = time.perf_counter()
        command = command_for(tool, amount, noisy, out, rivals_python)
        said = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        row = {"set": name, "tool": tool, "amount": amount, "seconds": time.perf_counter() - began}
        results = {stem: tifffile.imread(out / f"{stem}.tif") for stem in pairs}
        if tool == OURS:
            row |= model_figures(csu_fast.load(out / OURS / "model.safetensors"), name, pairs)
        elif said.endswith("MP/s\n"):
            row["rate"] = float(said.split()[-2])
    if name in datasets.NEEDS_FIT:
        pairs = {s: (y, datasets.fitted(x, y)) for s, (y, x) in pairs.items()}
    row["input"] = np.mean([scores(noisy, truth)[0] for noisy, truth in pairs.values()])
    each = [scores(results[stem], truth) for stem, (_, truth) in pairs.items()]
    row["psnr"], row["ssim"] = np.mean(each, axis=0)
    return row


def model_figures(model, name, pairs):
    images = [noisy for noisy, _ in pairs.values()][:8]
    seconds = race({"": lambda: [model.predict(x, dtype="same") for x in images]}, rounds=2)[""]
    pixels = sum(x.size // (3 if x.shape[-1] == 3 else 1) for x in images)
    frames = datasets.FRAMES_IN_REFERENCE.get(name.partition("_")[0])
    return {"rate": pixels / seconds / 1e6} | intervals.score(model, pairs.values(), frames)


def plot(rows, path):
    names = list(dict.fromkeys(row["set"] for row in rows))
    names = [
        name for name in names if any(row["set"] == name and row["tool"] != OURS for row in rows)
    ] or names
    figure = Figure(figsize=(3.6 * len(names), 5.5), layout="constrained")
    for name, column in zip(names, figure.subplots(2, len(names), squeeze=False).T, strict=True):
        for colour, tool in enumerate(dict.fromkeys(row["tool"] for row in rows)):
            own = [row for row in rows if (row["set"], row["tool"]) == (name, tool)]
            own.sort(key=lambda row: row["seconds"])
            for axes, key in zip(column, ("psnr", "ssim"), strict=True) if own else ():
                points = [row["seconds"] for row in own], [row[key] for row in own]
                axes.semilogx(*points, f"C{colour}o-", label=tool)
                axes.set(xlabel="seconds", ylabel=key.upper(), xlim=(3, 400))
        column[0].set_title(name)
        column[0].legend()
    figure.savefig(path, dpi=80)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("entries", nargs=-1)
@click.option("--rivals-python", default=sys.executable, help="With CAREamics and BM3D installed.")
@click.option("--out", default="results", show_default=True, type=click.Path(path_type=Path))
def main(data, entries, rivals_python, out):
    out.mkdir(parents=True, exist_ok=True)
    record = out / "scoreboard.jsonl"
    for entry in entries:
        name, *tool, amounts = entry.split(":")
        for amount in amounts.split(","):
            row = run(name, datasets.PUBLIC[name](data), [*tool, OURS][0], amount, rivals_python)
            with record.open("a") as file:
                print(json.dumps(row), file=file)
    rows = list(map(json.loads, record.read_text().splitlines()))
    columns = {"seconds": ".0f", "input": ".2f", "psnr": ".2f", "ssim": ".3f", "rate": ".3g"}
    columns |= {"covered": ".1%", "least_band": ".1%", "most_band": ".1%", "width": ".1f"}
    print_header("set", "tool", "amount", *columns)
    for row in rows:
        cells = (format(row[key], form) if key in row else "" for key, form in columns.items())
        print_row(row["set"], row["tool"], row["amount"], *cells)
    plot(rows, out / "scoreboard.png")


if __name__ == "__main__":
    main()
