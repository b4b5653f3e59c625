"""The engine beside PyTorch, OpenVINO and ONNX Runtime, as Markdown tables, in ms.

python -m benchmarks.engine predict|train|memory [--help]
"""

import functools
import multiprocessing
import resource

import click
import torch
from torch.utils.flop_counter import FlopCounterMode

import csu_fast
from benchmarks import peers
from benchmarks.designs import DESIGNS
from benchmarks.timing import WARM_ALLOCATOR, print_header, print_row, race, restart_with

# Static, as the peers that trace a module are; and with no option given.
OURS = {
    "mixed": {"precision": "mixed", "static": True},
    "float32": {"static": True},
    "default": {},
}
HELD_TO_AVX2 = {
    "CSU_FAST_BACKEND": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def build(design, size, training):
    torch.manual_seed(0)
    make, channels = DESIGNS[design]
    batch, side = map(int, size.split("x"))
    return make().train(training), torch.rand(batch, channels, side, side)


def workload(run, images, training):
    """A prediction, or a training step's forward pass, loss and backward pass."""
    if not training:
        return torch.no_grad()(lambda: run(images))
    parameters = list(run.parameters())
    return lambda: torch.autograd.grad((run(images) - images).square().mean(), parameters)


def peak_flops():
    """The processor's float32 rate, as the fastest large matrix product shows it."""
    matrix = torch.rand(2048, 2048)
    image = torch.rand(1, 512, 64, 64).contiguous(memory_format=torch.channels_last)
    kernel = torch.rand(512, 512, 1, 1)
    times = race({"matmul": lambda: matrix @ matrix, "1×1": lambda: torch.conv2d(image, kernel)})
    return max(2 * 2048**3 / times["matmul"], 2 * 512**2 * 64**2 / times["1×1"])


def compare(designs, sizes, training, names):
    set_ups = peers.TRAINERS if training else peers.PREDICTORS
    names = [name for name in set_ups if name in names]
    peak = peak_flops()
    print(f"{torch.get_num_threads()} threads; measured float32 peak {peak / 1e9:.0f} GFLOP/s")
    ratios = [("mixed", "fastest"), ("mixed", "eager fp32"), ("float32", "eager fp32")]
    if not training:
        ratios[1:] = [("float32", "fastest fp32")]
    ratios.append(("default", "fastest"))
    ours = [f"ours {name}" for name in OURS]
    print_header("design", "input", "of peak", *ours, *names, *map(" × ".join, ratios))
    for design in designs:
        for size in sizes:
            module, images = build(design, size, training)
            runs = {name: csu_fast.accelerate(module, **OURS[name]) for name in OURS}
            runs |= {name: set_ups[name](module, images) for name in names}
            with FlopCounterMode(display=False) as counter:
                expected = workload(module, images, training)()
            if not training:
                for name, run in runs.items():
                    error = (workload(run, images, False)() - expected).norm() / expected.norm()
                    allowed = 0.05 if "bf16" in name else 5e-3 if name == "mixed" else 1e-4
                    assert error < allowed, f"{name} is off by {error}"
            times = race({name: workload(run, images, training) for name, run in runs.items()})
            yardsticks = times | {
                "fastest": min(times[name] for name in names),
                "fastest fp32": min(times[name] for name in names if "fp32" in name),
            }
            print_row(
                design,
                size + "²",
                f"{counter.get_total_flops() / times['mixed'] / peak:.0%}",
                *(f"{seconds * 1e3:.4g}" for seconds in times.values()),
                *(f"{yardsticks[peer] / times[name]:.2f}" for name, peer in ratios),
            )


def peak_growth(design, size, training, precision):
    """In MB, over two calls. Meant for a fresh process."""
    module, images = build(design, size, training)
    run = csu_fast.accelerate(module, precision=precision) if precision else module
    work = workload(run, images, training)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    work(), work()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024


def memory(designs):
    print_header("design", "work", "mixed, MB", "float32, MB", "eager fp32, MB")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for design in designs:
            for name, size in ("predict", "1x512"), ("train", "4x128"):
                measure = functools.partial(peak_growth, design, size, name == "train")
                print_row(
                    design, f"{name} {size}²", *pool.map(measure, ["mixed", "float32", None], 1)
                )


@click.command()
@click.argument("task", type=click.Choice(["predict", "train", "memory"]))
@click.option(
    "--design", "designs", multiple=True, type=click.Choice(DESIGNS), default=list(DESIGNS)
)
@click.option("--size", "sizes", multiple=True, help="Batch and side, such as 4x128.")
@click.option("--compile/--no-compile", "compiled", default=True, help="Compiling takes minutes.")
@click.option(
    "--avx2", is_flag=True, help="Hold all to AVX2. ONNX Runtime cannot be, so is left out."
)
def main(task, designs, sizes, compiled, avx2):
    if task == "memory":
        return memory(designs)
    restart_with(WARM_ALLOCATOR | (HELD_TO_AVX2 if avx2 else {}))
    emulates_bf16 = not torch.ops.mkldnn._is_mkldnn_bf16_supported()
    left_out = ["compile"] * (not compiled) + ["bf16"] * emulates_bf16 + ["bf16", "ONNX"] * avx2
    names = [name for name in peers.PREDICTORS if not any(word in name for word in left_out)]
    usual = ["4x64", "4x128"] if task == "train" else ["1x64", "8x128", "1x512"]
    compare(designs, sizes or usual, task == "train", names)


if __name__ == "__main__":
    main()
