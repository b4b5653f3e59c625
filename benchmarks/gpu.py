"""Prediction and the Triton convolution on a GPU: python -m benchmarks.gpu --help."""

import copy
import functools
import itertools

import click
import numpy as np
import torch
from torch.nn import functional as F

import csu_fast
from benchmarks.timing import print_header, print_row, race


@click.group()
@click.option("--device", default="cuda", type=torch.device)
@click.pass_context
def main(context, device):
    context.obj = device


@main.command()
@click.option("--side", default=2048, show_default=True)
@click.pass_obj
def prediction(device, side):
    """An array on the host to an array on the host."""
    stack = np.random.default_rng(0).normal(size=(8, side, side)).astype(np.float32)
    model = csu_fast.train(stack[0], steps=4, device=device)

    @torch.no_grad()
    def plain(network, mixed):
        with torch.autocast(device.type, torch.bfloat16, mixed):
            planes = (torch.from_numpy(plane).to(device)[None, None] for plane in stack)
            return np.stack([network(plane)[0].float().cpu().numpy() for plane in planes])

    network = model.networks["grey"]
    usual = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    times = race(
        {
            "csu_fast": lambda: model.predict(stack),
            "as usually written": lambda: plain(usual, False),
            "channels-last bf16": lambda: plain(network, True),
        }
    )
    print_header("set-up", "MP/s")
    for name, seconds in times.items():
        print_row(name, f"{stack.size / seconds / 1e6:.1f}")


@main.command()
@click.pass_obj
def convolutions(device):
    """Ends with the entry for FASTER_THAN_CUDNN: the shapes that win by 10% at both sizes."""
    from csu_fast.ops.triton.convolution import convolve

    def cudnn(*operands):
        return F.leaky_relu_(F.conv2d(*operands, padding=1), 0.1)

    torch.backends.cudnn.allow_tf32 = False  # as in prediction
    widths = (1, 16), (16, 16), (48, 16), (32, 32), (48, 48), (64, 64), (96, 96)
    wins = set()
    print_header("dtype", "channels", "× cuDNN, 32×64²", "× cuDNN, 1×1024²")
    for dtype, (inputs, outputs) in itertools.product((torch.bfloat16, torch.float32), widths):
        ratios = []
        for count, side in (32, 64), (1, 1024):
            shapes = (count, inputs, side, side), (outputs, inputs, 3, 3)
            images, weight = (
                torch.randn(shape, device=device).to(dtype, memory_format=torch.channels_last)
                for shape in shapes
            )
            operands = images, weight, weight.new_zeros(outputs)
            pair = {
                "ours": functools.partial(convolve, *operands, (1, 1), 0.1),
                "cuDNN": functools.partial(cudnn, *operands),
            }
            times = race(pair, rounds=2, burst_seconds=0.02)
            ratios.append(times["cuDNN"] / times["ours"])
        print_row(dtype, f"{inputs} → {outputs}", *(f"{ratio:.2f}" for ratio in ratios))
        if min(ratios) > 1.1:
            wins.add((str(dtype), inputs, outputs))
    print(f"\n{torch.cuda.get_device_capability(device)}: frozenset({sorted(wins)}),")


if __name__ == "__main__":
    main()
