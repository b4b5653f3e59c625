"""Each method's training step, beside the same method with its network on plain PyTorch.

python -m benchmarks.methods [--help]

The peers keep our ops and our optimiser, which are faster than PyTorch's, so the ratios are lower
bounds. Only "as usually written" has torch.optim.Adam, float32 and the default memory format.
"""

import functools

import click
import torch

from benchmarks.timing import WARM_ALLOCATOR, print_header, print_row, race, restart_with
from csu_fast.engine import accelerate
from csu_fast.methods import METHODS
from csu_fast.training.feed import Feed, Layers
from csu_fast.training.recipes import plan_stages
from csu_fast.training.settings import Settings
from csu_fast.training.step import Step

USUAL = "as usually written"
# "csu" stands for its student. Its teacher is "laine".
NAMES = ["csu", *(name for name in METHODS if name != "n2n")]


class TorchAdam:
    def __init__(self, network):
        self.adam = torch.optim.Adam(network.parameters(), 1e-4)

    def step(self, loss, _):
        self.adam.zero_grad()
        loss.backward()
        self.adam.step()


def contenders(method, network_name, device, compiled):
    settings = Settings(method, network_name)
    stage = plan_stages(settings, device, has_teacher=False)[-1]
    tiles = {name: torch.rand(8, 1, 128, 128) for name in ("noisy", "target", "scale", "error")}
    tiles = tiles if stage.is_student else {k: v for k, v in tiles.items() if k != "error"}
    layers = Layers(tiles | {"mask": torch.ones(8, 1, 128, 128)}, torch.full((8, 2), 128))

    def step(wrap, layout=torch.channels_last):
        network = stage.build(1).to(device, memory_format=layout)
        return Step(stage, settings, wrap(network), Feed(layers, device))

    def plain(dtype, *arguments):
        made = step(*arguments)
        made.dtype = dtype
        made.rate.fill_(0.01)
        return made

    steps = {
        USUAL: plain(torch.float32, lambda n: n, torch.contiguous_format),
        "channels-last fp32": plain(torch.float32, lambda n: n),
        "channels-last bf16": plain(torch.bfloat16, lambda n: n),
    }
    steps[USUAL].optimiser = TorchAdam(steps[USUAL].network)
    if compiled:
        torch.compiler.reset()
        mode = "reduce-overhead" if device.type == "cuda" else None
        steps["compile bf16"] = plain(torch.bfloat16, functools.partial(torch.compile, mode=mode))
    ours = step(functools.partial(accelerate, precision=settings.precision, static=True))
    return functools.partial(ours, 0.5, 0.01), {k: s.on_device for k, s in steps.items()}


@click.command()
@click.option("--method", "methods", multiple=True, type=click.Choice(NAMES), default=NAMES)
@click.option("--network", "networks", multiple=True, default=["unet", "b2ub-unet", "dncnn"])
@click.option("--device", default="cpu", type=torch.device)
@click.option("--compile/--no-compile", "compiled", default=True, help="Compiling takes minutes.")
def main(methods, networks, device, compiled):
    restart_with(WARM_ALLOCATOR)
    device = torch.empty(0, device=device).device
    print_header("method", "network", "ms", "fastest peer", "× it", f"× {USUAL}")
    for network in networks:
        for method in methods:
            if method == "laine" and network != networks[0]:
                continue  # it has a network of its own
            ours, peers = contenders(method, network, device, compiled)
            times = race({"ours": ours} | peers, rounds=3)
            seconds, fastest = times.pop("ours"), min(peers, key=times.get)
            ratios = (f"{times[name] / seconds:.2f}" for name in (fastest, USUAL))
            name = METHODS[method].network if method == "laine" else network
            print_row(method, name, f"{seconds * 1e3:.3g}", fastest, *ratios)


if __name__ == "__main__":
    main()
