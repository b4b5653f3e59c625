"""The engine beside PyTorch, OpenVINO and ONNX Runtime, as Markdown tables.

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

OURS = "csu_fast"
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
    second = "eager fp32" if training else "fastest fp32"
    print_header("design", "input", f"{OURS}, ms", "of peak", *names, "× fastest", f"× {second}")
    for design in designs:
        for size in sizes:
            module, images = build(design, size, training)
            runs = {name: set_ups[name](module, images) for name in names}
            runs[OURS] = csu_fast.accelerate(module)
            with FlopCounterMode(display=False) as counter:
                expected = workload(module, images, training)()
            if not training:
                for name, run in runs.items():
                    error = (workload(run, images, False)() - expected).norm() / expected.norm()
                    assert error < (0.05 if "bf16" in name else 1e-4), f"{name} is off by {error}"
            times = race({name: workload(run, images, training) for name, run in runs.items()})
            ours = times.pop(OURS)
            fp32 = min(seconds for name, seconds in times.items() if "fp32" in name)
            print_row(
                design,
                size + "²",
                f"{ours * 1e3:.3g}",
                f"{counter.get_total_flops() / ours / peak:.0%}",
                *(f"{seconds * 1e3:.4g}" for seconds in times.values()),
                f"{min(times.values()) / ours:.2f}",
                f"{(times[second] if training else fp32) / ours:.2f}",
            )


def peak_growth(design, size, training, accelerated):
    """In MB, over two calls. Meant for a fresh process."""
    module, images = build(design, size, training)
    work = workload(csu_fast.accelerate(module) if accelerated else module, images, training)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    work(), work()
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024


def memory(designs):
    print_header("design", "work", f"{OURS}, MB", "eager fp32, MB")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for design in designs:
            for name, size in ("predict", "1x512"), ("train", "4x128"):
                measure = functools.partial(peak_growth, design, size, name == "train")
                print_row(design, f"{name} {size}²", *pool.map(measure, [True, False], 1))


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
    left_out = ["compile"] * (not compiled) + ["bf16", "ONNX"] * avx2
    names = [name for name in peers.PREDICTORS if not any(word in name for word in left_out)]
    usual = ["4x64", "4x128"] if task == "train" else ["1x64", "8x128", "1x512"]
    compare(designs, sizes or usual, task == "train", names)


if __name__ == "__main__":
    main()
