"""Every op, forward and backward, beside eager PyTorch, torch.compile, its peer and a plain copy.

python -m benchmarks.ops [--help]
"""

import functools
import statistics
from collections import defaultdict

import click
import torch

from benchmarks.op_peers import LIBRARIES, USUAL_EAGER
from benchmarks.timing import WARM_ALLOCATOR, print_header, print_row, race, restart_with
from csu_fast.ops.examples import EXAMPLES

SHAPES = [(4, 1, 64, 64), (8, 3, 128, 128), (32, 3, 512, 512)]
# Their only eager form is the reference, Philox and all, so the means leave them out.
UNFAIR_TO_EAGER = ("n2v2_mask", "struct_n2v_mask", "volume_mask")
# The eager patches loop in Python.
NOT_COMPILED = (*UNFAIR_TO_EAGER, "patches", "patches_in_extents")


def make_call(example, shape, device):
    return example.call(lambda: torch.randn(shape, device=device))


def tensors_in(values):
    return [
        one
        for one in (values if isinstance(values, tuple | list) else [values])
        if torch.is_tensor(one)
    ]


def workload(example, function, call):
    arguments, options = call
    leaves = [arguments[position] for position in example.differentiable]
    seeds = [torch.ones_like(one) for one in tensors_in(function(*arguments, **options))]

    def run():
        outputs = function(*arguments, **options)
        return outputs, leaves and torch.autograd.grad(outputs, leaves, seeds)

    return run


def plain_copy(name, example, call, device):
    """Of as many bytes as the op must read and write."""
    outputs, gradients = workload(example, example.op, call)()
    inputs = tensors_in(outputs if "patches" in name else call[0])
    moved = inputs + tensors_in(outputs) * (1 + bool(gradients)) + tensors_in(gradients)
    if "loss" in example.op.__name__ or "mse" in name or "softmax" in name:
        moved += inputs  # the backward pass reads them again
    source = torch.ones(sum(one.nbytes for one in moved) // 8, device=device)
    copy = functools.partial(torch.empty_like(source).copy_, source)
    # A fragmented heap grows for several calls, and a first touch can cost ten times the op.
    # This leaves it room that has been touched.
    source.repeat(3)
    return copy


def measure(name, shape, device, compiled):
    example = EXAMPLES[name]
    call, eager = make_call(example, shape, device), USUAL_EAGER.get(name, example.reference)
    contenders = {
        "ours": workload(example, example.op, call),
        "eager": workload(example, eager, call),
    }
    if compiled and name not in NOT_COMPILED:
        torch.compiler.reset()
        contenders["compile"] = workload(example, torch.compile(eager, dynamic=False), call)
    contenders["copy"] = plain_copy(name, example, call, device)
    times, peer = race(contenders, rounds=2, burst_seconds=0.03), ""
    if name in LIBRARIES and device == "cpu":
        library, set_up = LIBRARIES[name]
        try:
            ours = torch.no_grad()(lambda: example.op(*call[0], **call[1]))
            pair = race({"ours": ours, "theirs": set_up(*call[0], **call[1])}, rounds=2)
            peer = f"{pair['theirs'] / pair['ours']:.1f} ({library})"
        except ImportError:
            peer = f"({library} is not installed)"
    return times, peer


@click.command()
@click.option("--op", "names", multiple=True, type=click.Choice(EXAMPLES), default=list(EXAMPLES))
@click.option("--size", "sizes", multiple=True, type=click.IntRange(0, 2), default=[0, 1, 2])
@click.option("--device", default="cpu")
@click.option("--compile/--no-compile", "compiled", default=True, help="Compiling takes minutes.")
def main(names, sizes, device, compiled):
    """Sizes are 0: 4×1×64², 1: 8×3×128² and 2: 32×3×512²."""
    restart_with(WARM_ALLOCATOR)
    print_header("op", "input", "ms", "× eager", "× compile", "× peer", "of copy rate")
    ratios = defaultdict(list)
    for shape in (SHAPES[size] for size in sizes):
        label = "{}×{}×{}²".format(*shape)
        for name in names:
            times, peer = measure(name, shape, device, compiled)
            ours = times.pop("ours")
            found = {other: seconds / ours for other, seconds in times.items()}
            for other, ratio in found.items():
                for group in (label, "all") if name not in UNFAIR_TO_EAGER else ():
                    ratios[other, group].append(ratio)
            against = (
                f"{found[other]:.1f}" if other in found else "" for other in ("eager", "compile")
            )
            print_row(name, label, f"{ours * 1e3:.3g}", *against, peer, f"{found['copy']:.0%}")
    print_header("against", "input", "geometric mean", "least")
    for key, values in sorted(ratios.items()):
        print_row(*key, f"{statistics.geometric_mean(values):.2f}", f"{min(values):.2f}")


if __name__ == "__main__":
    main()
