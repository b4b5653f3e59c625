"""Ops, networks and training."""

import functools

import torch
from torch import nn

import csu_fast
from benchmarks import engine, methods, ops, peers
from benchmarks.op_peers import USUAL_EAGER
from benchmarks.wide.rows import Contest, Row, noisy, sides
from csu_fast.networks import DENOISERS, BlindSpotNet
from csu_fast.ops.examples import EXAMPLES

CPU = torch.device("cpu")
PEER = "channels-last bf16"
NETWORKS = DENOISERS | {"blind-spot": BlindSpotNet}
STEPS = 50
# A small call is all overhead, which a copy does not have.
OP_INPUTS = [
    ((3, 1, 44, 52), "float32", "eager PyTorch"),
    ((5, 3, 148, 172), "bfloat16", "eager PyTorch"),
    ((7, 3, 332, 404), "float32", "a copy"),
]


def op(name, shape, dtype, against_copy, _):
    example = EXAMPLES[name]
    call = example.call(lambda: torch.randn(shape, dtype=getattr(torch, dtype)))
    if against_copy:
        yardstick = ops.plain_copy(name, example, call, "cpu")
    else:
        yardstick = ops.workload(example, USUAL_EAGER.get(name, example.reference), call)
    return Contest(ops.workload(example, example.op, call), {yardstick: 1})


class ImageAlone(nn.Sequential):
    def forward(self, images):
        return self[0](images)[0]


def network(name, shape, training, _):
    module, images = ImageAlone(NETWORKS[name](1)).train(training), torch.rand(shape)
    ours = engine.workload(csu_fast.accelerate(module, precision="mixed"), images, training)
    theirs = engine.workload(peers.TRAINERS[PEER](module, images), images, training)
    return Contest(ours, {theirs: 1})


def step(method, _):
    ours, theirs = methods.contenders(method, "unet", CPU, compiled=False)
    return Contest(ours, {theirs[PEER]: 1})


def training(method, shape, _):
    image = noisy(shape)
    settings = {"targets": image[::-1]} if method == "supervised" else {}
    return Contest(
        lambda: csu_fast.train(image, method=method, steps=STEPS, device=CPU, **settings),
        {methods.contenders(method, "unet", CPU, compiled=False)[0]: STEPS},
    )


def rows():
    for name in EXAMPLES:
        for shape, dtype, yardstick in OP_INPUTS:
            set_up = functools.partial(op, name, shape, dtype, yardstick == "a copy")
            yield Row("op", name, f"{sides(shape)} {dtype}", yardstick, set_up)
    for name in NETWORKS:
        for task, shape in (
            ("predict", (1, 1, 64, 64)),
            ("predict", (1, 1, 160, 224)),
            ("gradients", (1, 1, 64, 96)),
        ):
            set_up = functools.partial(network, name, shape, task == "gradients")
            yield Row("engine", f"{name}, {task}", sides(shape), "PyTorch bf16", set_up)
    for method in methods.NAMES:
        set_up = functools.partial(step, method)
        yield Row("engine", f"{method}, a step", "its own batch", "PyTorch bf16", set_up)
        set_up = functools.partial(training, method, shape := (421, 517))
        feature = f"train {method}, {STEPS} steps"
        yield Row("Python", feature, sides(shape), "its last stage's bare steps", set_up, False)
