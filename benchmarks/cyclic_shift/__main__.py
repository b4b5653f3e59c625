"""Each command writes NAME.md and NAME.png to the output folder, and prints the table."""

from pathlib import Path

import click
import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.cyclic_shift.experiments import Lab, corrupt, images
from benchmarks.cyclic_shift.published import ABLATION, CORRELATED, FIXED, PUBLISHED, RANGED

QUOTED = "CBM3D", "S2S", "DBSN"
COLOUR = "N2V", "Nr2N", "R2R", "NBR", "B2UB", "CSU(NBR)", "CSU(B2UB)", "N2N", "N2C"
GREY = "N2V", "CSU(N2V)", "corrected(N2V)", "NBR", "CSU(NBR)", "corrected(NBR)", "N2N", "N2C"


@click.group(chain=True)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seconds", default=180.0, show_default=True, help="For each cell, all its stages.")
@click.option("--out", default="results", show_default=True, type=click.Path(path_type=Path))
@click.option("--preset", is_flag=True, help="Use the paper's networks, optimiser and schedule.")
@click.pass_context
def main(context, data, seconds, out, preset):
    """DATA holds Train400, BSD500_train_color and the test sets; or for table3, SIDD."""
    context.obj = Lab(data, out, seconds, preset)


def report(lab, header, rows, curves, x_label, y_label="PSNR, dB", lines=False):
    """`curves` maps a label to its values by x."""
    name = click.get_current_context().info_name
    table = [header, ["---"] * len(header), *rows]
    text = "".join("| " + " | ".join(map(str, row)) + " |\n" for row in table)
    (lab.out / f"{name}.md").write_text(text)
    click.echo(f"{name}, {lab.seconds:g} s a cell\n\n{text}")
    figure = Figure(figsize=(9, 4.5), layout="constrained")
    axes = figure.subplots()
    for label, values in curves.items():
        axes.plot(list(values), list(values.values()), "o-" if lines else "o", label=label)
    axes.set(xlabel=x_label, ylabel=y_label, title=f"{name}, {lab.seconds:g} s a cell")
    axes.legend()
    axes.grid(alpha=0.3)
    figure.savefig(lab.out / f"{name}.png", dpi=110)


def comparison(lab, kind, noises, columns, quoted=()):
    """A row for each method. A cell is our PSNR / SSIM, and then the paper's PSNR."""
    cases = [(noise, name) for noise in noises for name in lab.test_sets(kind)]
    rows, curves = [], {", ".join(case): {} for case in cases}
    for column in [*quoted, *columns]:
        rows.append([f"{column}, quoted" if column in quoted else column])
        for noise, name in cases:
            paper = PUBLISHED[noise, name].get(column)
            cell = f"({paper:.2f})" if paper else ""
            if column not in quoted:
                psnr, ssim = lab.score(kind, noise, column, name)
                curves[f"{noise}, {name}"][column], cell = psnr, f"{psnr:.2f} / {ssim:.3f} {cell}"
            rows[-1].append(cell.strip())
    report(lab, ["method", *curves], rows, curves, "method")


@main.command()
@click.pass_obj
def table1(lab):
    """Colour images."""
    comparison(lab, "colour", (FIXED, RANGED), COLOUR, QUOTED)


@main.command()
@click.pass_obj
def table2(lab):
    """Grey images."""
    comparison(lab, "grey", (FIXED, RANGED), GREY)


@main.command()
@click.pass_obj
def table3(lab):
    """Raw images: DATA holds SIDD Medium and its two raw validation files."""
    if not (lab.data / "ValidationNoisyBlocksRaw.mat").exists():
        raise click.UsageError(f"{lab.data} has no ValidationNoisyBlocksRaw.mat")
    scores = {c: lab.score_sidd(c) for c in ("N2V", "NBR", "B2UB", "CSU(NBR)", "CSU(B2UB)", "N2C")}
    rows = [[column, f"{psnr:.2f} / {ssim:.3f}"] for column, (psnr, ssim) in scores.items()]
    report(
        lab,
        ["method", "SIDD validation"],
        rows,
        {"SIDD": {c: s[0] for c, s in scores.items()}},
        "method",
    )


@main.command()
@click.pass_obj
def table4(lab):
    """Correlated noise, as the paper's formula prints it."""
    comparison(lab, "grey", (CORRELATED,), GREY)


@main.command()
@click.pass_obj
def table5(lab):
    """The ablation, over two seeds."""
    names, rows = lab.test_sets("colour"), []
    curves = {name: {} for name in names}
    for number, column in enumerate(["NBR", "CS(NBR)", "CSU(NBR)", "corrected(NBR)"]):
        rows.append([column])
        for name in names:
            seeds = [lab.score("colour", FIXED, column, name, seed)[0] for seed in (0, 1)]
            curves[name][column] = np.mean(seeds)
            paper = "".join(f" ({value:.2f})" for value in ABLATION[name][number : number + 1])
            rows[-1].append("{:.2f}, {:.2f}".format(*seeds) + paper)
    report(lab, ["method", *names], rows, curves, "method")


@main.command()
@click.pass_obj
def boost(lab):
    """Figure 4a: Cyclic Shift's gain over each teacher, at equal total time."""

    def gain(teacher, name):
        after, before = (
            lab.score("colour", RANGED, c, name)[0] for c in (f"CSU({teacher})", teacher)
        )
        return after - before

    teachers = "N2V", "NBR", "B2UB"
    curves = {name: {t: gain(t, name) for t in teachers} for name in lab.test_sets("colour")}
    rows = [[t, *(f"{gains[t]:+.2f}" for gains in curves.values())] for t in teachers]
    report(lab, ["teacher", *curves], rows, curves, "teacher", "gain, dB")


@main.command()
@click.pass_obj
def robustness(lab):
    """Figure 5: trained at σ = 25, and tested on Set14 at other levels."""
    levels = 15, 20, 25, 30, 35, 50
    curves = {
        column: {
            s: lab.score("colour", FIXED, column, "Set14", 0, f"gaussian:{s}")[0] for s in levels
        }
        for column in ("N2V", "NBR", "B2UB", "CS(NBR)", "CSU(NBR)")
    }
    rows = [[column, *(f"{v:.2f}" for v in values.values())] for column, values in curves.items()]
    report(lab, ["method", *(f"σ = {s}" for s in levels)], rows, curves, "σ", lines=True)


@main.command()
@click.pass_obj
def uncertainty(lab):
    """Figure 2: the noise level that the uncertainty map implies, against the true one."""
    levels, curves = (10, 15, 25, 35, 50), {}
    # At the optimum the level is √(2·exp θ) under the squared loss, and 2.507·exp θ under |r|.
    implied = {
        "CSU(NBR)": lambda theta: 2.507 * theta.exp(),
        "corrected(NBR)": lambda theta: (2 * theta.exp()).sqrt(),
    }
    for noise in FIXED, RANGED:
        for column, level_of in implied.items():
            network = lab.model("grey", noise, column).networks["grey"].cpu()
            curve = curves[f"{column}, trained on {noise}"] = {}
            for level in levels:
                crops = [x[:256, :256] for x in images(lab.data / "Set12", "grey")]
                noisy = np.stack([corrupt(x, f"gaussian:{level}", n) for n, x in enumerate(crops)])
                with torch.no_grad():
                    curve[level] = (
                        255
                        * level_of(network(torch.from_numpy(noisy)[:, None] / 255)[1]).mean().item()
                    )
    rows = [[label, *(f"{v:.1f}" for v in values.values())] for label, values in curves.items()]
    report(
        lab, ["model", *(f"σ = {s}" for s in levels)], rows, curves, "σ", "implied σ", lines=True
    )


@main.command()
@click.pass_obj
def default(lab):
    """Our default recipe, on one fixed noisy copy of Train400."""
    comparison(lab, "grey", (FIXED,), ["default"])


main()
