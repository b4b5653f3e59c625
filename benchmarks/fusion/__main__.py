"""Each command prints a table or writes a plot to the output folder."""

import copy
import functools
import itertools
from pathlib import Path

import click
import numpy as np
import torch
from matplotlib.figure import Figure

import csu_fast
from benchmarks import datasets
from benchmarks.fusion import figures
from benchmarks.fusion.lab import BLIND, CPU, Lab, psnr, with_noise
from benchmarks.timing import WARM_ALLOCATOR, print_header, print_row, race, restart_with
from csu_fast import ops
from csu_fast.inference.branches import by_mode
from csu_fast.methods.paired import AUXILIARY_LOSSES
from csu_fast.networks.fusion import BRANCHES
from csu_fast.training.job import TrainingJob
from csu_fast.training.loop import Training
from csu_fast.training.settings import Settings
from csu_fast.training.survey import survey


@click.group(chain=True)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--steps", default=2000, show_default=True, help="For each network that is trained.")
@click.option("--images", default=60, show_default=True, help="To train on, and to score.")
@click.option("--out", default="results", show_default=True, type=click.Path(path_type=Path))
@click.pass_context
def main(context, data, steps, images, out):
    """DATA holds Train400, BSD68, Set12, FMD, W2S and the released weights."""
    out.mkdir(parents=True, exist_ok=True)
    context.obj = Lab(data, out, steps, images)


@main.command()
@click.option("--backbone", "backbones", multiple=True, default=["dncnn", "memnet", "ridnet"])
@click.option("--sigma", "sigmas", multiple=True, default=[10, 20, 30, 40, 50])
@click.pass_obj
def table(lab, backbones, sigmas):
    """Table 4.1. A cell is SM / FM / Joint."""
    attentions = "spatial", "channel", "dual"
    print_header("backbone", "σ", "alone", "mean", *attentions)
    train, test = lab.crops("Train400"), lab.crops("BSD68")
    for name, sigma in itertools.product(backbones, sigmas):
        seen, unseen = (lab.branch_results(name, clean, sigma) for clean in (train, test))
        cells = {column: [] for column in ("mean", *attentions)}
        for branches, modes in BRANCHES.items():
            cells["mean"].append(psnr(unseen[:, modes].mean(1, keepdim=True), test))
            for attention in attentions:
                fusion = lab.fusion(seen[:, modes], train, attention, branches)
                cells[attention].append(psnr(fusion(unseen[:, modes])[0], test))
        texts = (" / ".join(f"{score:.2f}" for score in cell) for cell in cells.values())
        print_row(name, sigma, f"{psnr(unseen[:, :1], test):.2f}", *texts)


@main.command()
@click.option("--depth", default=17, show_default=True)
@click.option("--width", default=64, show_default=True)
@click.pass_obj
def auxiliary(lab, depth, width):
    """Figure 4.2: PSNR along the training of a blind DnCNN, with each auxiliary loss."""
    inputs = [survey(path, None) for path in sorted((lab.data / "Train400").glob("*.png"))]
    test, sigmas, figure = lab.crops("BSD68"), (10, 30, 50), Figure((12, 4), layout="constrained")
    panels = figure.subplots(1, 3)
    print_header("auxiliary loss", *(f"σ = {sigma}" for sigma in sigmas), "jitter")
    for loss in AUXILIARY_LOSSES:
        options = {"network": "dncnn", "network_options": {"depth": depth, "width": width}}
        settings = Settings(**BLIND, **options, auxiliary_loss=loss, steps=lab.steps)
        training, scores = Training(TrainingJob(inputs, settings, CPU)), []

        def score(*_, training=training, scores=scores):
            if (step := training.budget.steps) and step % max(lab.steps // 20, 1) == 0:
                (network,) = training.position.networks.values()
                frozen = csu_fast.accelerate(copy.deepcopy(network).eval().requires_grad_(False))
                scores.append([step, *(psnr(frozen(with_noise(test, s))[0], test) for s in sigmas)])

        training.progress = score
        training.run()
        steps, *curves = np.transpose(scores)
        for axes, sigma, curve in zip(panels, sigmas, curves, strict=True):
            axes.plot(steps[2:], curve[2:], label=loss)
            axes.set(title=f"σ = {sigma}", xlabel="step", ylabel="PSNR, dB")
        jitter = np.abs(np.diff(np.array(curves)[:, 5:], 2)).mean()
        print_row(loss, *(f"{value:.2f}" for value in (*scores[-1][1:], jitter)))
    panels[0].legend()
    figure.savefig(lab.out / "auxiliary.png", dpi=100)


@main.command()
@click.pass_obj
def plots(lab):
    """Figures 3.1 to 3.3."""
    denoise, clean = lab.denoiser("dncnn"), lab.crops("BSD68")
    for draw in figures.removed_noise, figures.power_spectrum, figures.mask_radius:
        draw(figure := Figure((12, 4), layout="constrained"), denoise, clean)
        figure.savefig(lab.out / f"{draw.__name__}.png", dpi=100)


@main.command()
@click.pass_obj
def gain(lab):
    """A fusion trained on Train400, over the released DnCNN, on Set12's first 7 at σ = 50."""
    pairs = list(datasets.with_gaussian_noise(lab.data / "Set12", 50).values())[:7]
    print_header("noise", "alone", "flips", "fusion")
    for noise, limits in ("clipped-gaussian:50", (0, 255)), ("gaussian:50", (None, None)):
        settings = {"method": "supervised", "add_noise": noise, "steps": lab.steps}
        settings["fusion_options"] = {"width": 32}
        model = csu_fast.train(
            lab.data / "Train400", backbone=lab.backbone("dncnn"), fusion="dual", **settings
        )
        print_row(noise, *_by_ensemble(model, [(y.clip(*limits), x) for y, x in pairs]))


@main.command()
@click.option("--set", "names", multiple=True, default=["set12", "fmd", "w2s"])
@click.pass_obj
def blend(lab, names):
    """The default recipe with a fusion, from the noisy images alone."""
    print_header("set", "alone", "flips", "fusion")
    for name in names:
        pairs = list(datasets.PUBLIC[name](lab.data).values())
        if name in datasets.NEEDS_FIT:
            pairs = [(noisy, datasets.fitted(truth, noisy)) for noisy, truth in pairs]
        model = csu_fast.train([noisy for noisy, _ in pairs], fusion="blend", steps=lab.steps)
        print_row(name, *_by_ensemble(model, pairs))


def _by_ensemble(model, pairs):
    for ensemble in "none", "flips", "fusion":
        results = ((model.predict(y, ensemble=ensemble, dtype="float32"), x) for y, x in pairs)
        yield f"{np.mean([datasets.psnr(*pair) for pair in results]):.3f}"


@main.command()
@click.option("--compile/--no-compile", "compiled", default=True)
@click.pass_obj
def speed(lab, compiled):
    """The released DnCNN's 13 branches and fusion on one 256² image, beside plain PyTorch."""
    restart_with(WARM_ALLOCATOR)
    weights, image = lab.data / "weights", torch.rand(1, 1, 256, 256)
    model = csu_fast.load(
        weights / "deu_dncnn.safetensors",
        CPU,
        fusion=weights / "deu_fusion/dncnn_joint_50.safetensors",
    )
    network, fusion = copy.deepcopy((model.networks["grey"], model.fusions["fusion-grey"]))
    for at in range(3, len(network.layers), 3):  # the peers get BatchNorm folded away
        network.layers[at - 1] = torch.nn.utils.fuse_conv_bn_eval(*network.layers[at - 1 : at + 1])
        network.layers[at] = torch.nn.Identity()

    @torch.no_grad()
    def plain(backbone, mixed):
        with ops.use_backend("reference"), torch.autocast("cpu", enabled=mixed):
            results = by_mode(lambda x: backbone(x)[0], image, range(13), "released", True)
            return fusion(results.transpose(0, 1).flatten(1, 2).float())

    contenders = {
        "ours": lambda: model.predict(image, ensemble="fusion", precision="mixed"),
        "ours in float32": lambda: model.predict(image, ensemble="fusion"),
        "channels-last float32": functools.partial(plain, network, False),
        "channels-last bfloat16": functools.partial(plain, network, True),
    }
    if compiled:
        backbone = torch.compile(network, dynamic=False, options={"freezing": True})
        contenders["compiled bfloat16"] = functools.partial(plain, backbone, True)
    times = race(contenders, rounds=3)
    print_header("set-up", "seconds", "× ours")
    for name, seconds in times.items():
        print_row(name, f"{seconds:.2f}", f"{seconds / times['ours']:.2f}")


if __name__ == "__main__":
    main()
