"""The training loop."""

import dataclasses
import hashlib
import itertools
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from csu_fast import ops
from csu_fast.engine import accelerate
from csu_fast.errors import InputError, TrainingError
from csu_fast.inference.archive import Archive, read_archive
from csu_fast.inference.devices import bfloat16_is_faster
from csu_fast.inference.model import Model, plane_kind
from csu_fast.networks import NETWORKS, Network
from csu_fast.training.budget import Budget
from csu_fast.training.interrupts import whole_or_not_at_all
from csu_fast.training.optimiser import Optimiser
from csu_fast.training.pool import Group, Pool, draw_pool, noisy_groups
from csu_fast.training.recipes import METHODS, Stage
from csu_fast.training.settings import Settings, default_steps
from csu_fast.training.survey import Surveyed

Progress = Callable[[str, float], None]  # the stage's name, and the share of the budget spent

_WARM_UP_STEPS = 20
_DECAY_SHARE = 0.7
# The teacher labels the whole pool, which must stay a small part of the budget.
_POOL_PIXELS_PER_STEP = {"cpu": 1024, "cuda": 8192}
_TYPICAL_STEPS_PER_SECOND = 80
_POOL_PIXELS_RANGE = (2**18, 2**24)


@dataclass
class _Position:
    """Where a run stands. With its networks and the optimiser's state, this is a checkpoint."""

    stage: int = 0
    stage_steps: int = 0
    stage_began: float = 0.0  # as a share of the budget
    patches_drawn: int = 0
    networks: dict[str, Network] = field(default_factory=dict)
    optimiser: dict[str, Tensor] = field(default_factory=dict)


def fingerprint(inputs: Sequence[Surveyed], settings: Settings, device: torch.device) -> str:
    """Tells one training job from another, without regard to where its files lie."""
    data = [
        (one.name, one.plane_shape, one.frame_count, group.offset.tolist(), group.noise.tolist())
        for surveyed in inputs
        for one in surveyed.series
        for group in one.calibration
    ]
    job = json.dumps([dataclasses.asdict(settings), device.type, data])
    return hashlib.sha256(job.encode()).hexdigest()[:16]


class Training:
    """One run of a method. Grey and colour planes each get their own networks.

    Args:
        checkpoint: where Ctrl-C saves the run, and where `resume` finds it.
        on_error: hears of inputs that turn out to be unreadable, instead of the run failing.
    """

    def __init__(
        self,
        inputs: Sequence[Surveyed],
        settings: Settings,
        device: torch.device,
        checkpoint: Path | None = None,
        progress: Progress | None = None,
        on_error: Callable[[InputError], None] | None = None,
    ) -> None:
        self.inputs, self.settings, self.device = inputs, settings, device
        self.checkpoint, self.progress, self.on_error = checkpoint, progress, on_error
        self.fingerprint = fingerprint(inputs, settings, device)
        steps = settings.steps
        if steps is None and settings.seconds is None:
            pixels = sum(one.pixels for surveyed in inputs for one in surveyed.series)
            steps = default_steps(pixels, device.type)
        self.budget = Budget(steps, settings.seconds)
        self.position = _Position()
        self.noise: dict[str, list[dict[str, Any]]] = {}

    def resume(self) -> None:
        assert self.checkpoint is not None
        saved = read_archive(self.checkpoint, "checkpoint")
        if saved.record["fingerprint"] != self.fingerprint:
            raise InputError(self.checkpoint, "belongs to a run on other data or settings")
        self.position = _Position(
            **saved.record["position"], networks=saved.networks, optimiser=saved.state
        )
        self.noise = saved.record["noise"]
        self.budget.continue_from(saved.record["steps"], saved.record["seconds"])

    def run(self) -> Model:
        cudnn = torch.backends.cudnn
        try:
            # Leaving inference mode also turns gradients on, whatever the caller had set.
            with torch.inference_mode(False), cudnn.flags(cudnn.enabled, deterministic=True):
                denoisers = self._train_all()
        except KeyboardInterrupt:
            with whole_or_not_at_all():
                self._save_checkpoint()
            raise
        config = dataclasses.asdict(self.settings) | {
            "steps": self.budget.steps,
            "device": self.device.type,
            "fingerprint": self.fingerprint,
        }
        noise = [curve for curves in self.noise.values() for curve in curves]
        return Model(denoisers, config, noise, self.device)

    def _train_all(self) -> list[Network]:
        stages = METHODS[self.settings.method](self.settings.network, self.device)
        groups = noisy_groups(self.inputs)
        # The square root keeps a few files of one kind from getting no budget at all.
        weights = [math.sqrt(sum(map(_pixels, members))) for members in groups.values()]
        shares = [weight / sum(weights) for weight in weights]
        ends = itertools.accumulate(share * stage.share for share in shares for stage in stages)
        schedule = enumerate(round(end, 9) for end in ends)
        denoisers = {}
        for (channels, members), share in zip(groups.items(), shares, strict=True):
            pool = self._draw_pool(members, share)
            network = None
            for stage, (number, end) in zip(stages, schedule, strict=False):
                name = f"{plane_kind(channels)}-{stage.name}"
                previous, network = network, self._network(name, stage.network, channels)
                if number < self.position.stage:
                    continue
                if pool is not None:
                    self._report(stage)
                    with self._precision():
                        layers, self.noise[name] = stage.prepare(
                            pool, previous and accelerate(previous)
                        )
                    self._train_stage(stage, accelerate(network), layers, pool.extents, end)
                with whole_or_not_at_all():
                    self.position.stage, self.position.stage_steps = number + 1, 0
                    self.position.optimiser = {}
            assert network is not None
            denoisers[channels] = network
        # With no noise anywhere, an untrained network does the right thing: nothing.
        return list(denoisers.values()) or [self._network("idle", stages[-1].network, 1)]

    def _train_stage(
        self, stage: Stage, network: Network, layers: Tensor, extents: Tensor, end: float
    ) -> None:
        position, budget = self.position, self.budget
        optimiser = Optimiser(network)
        for key, saved in position.optimiser.items():
            optimiser.state[key].copy_(saved)
        position.optimiser = optimiser.state
        if position.stage_steps == 0:
            position.stage_began = budget.spent
        seed = torch.tensor([self.settings.seed, position.patches_drawn], device=self.device)
        patch = min(stage.patch, layers.shape[-1])

        network.train()
        while (spent := budget.spent) < end:
            remaining = (end - spent) / (end - position.stage_began)
            number = position.stage_steps + 1
            rate = min(number / _WARM_UP_STEPS, 1) * min(remaining / _DECAY_SHARE, 1)
            with whole_or_not_at_all():
                batch = ops.sample_patches(layers, stage.batch, patch, seed, extents=extents)
                with self._precision():
                    loss = stage.loss(network, batch)
                optimiser.step(loss, number, rate)
                seed[1] += stage.batch
                position.patches_drawn += stage.batch
                position.stage_steps = number
                budget.steps += 1
            self._report(stage)
        network.eval()
        if not all(value.isfinite().all() for value in network.state_dict().values()):
            raise TrainingError(f"the {stage.name} diverged, so no model was made")

    def _network(self, name: str, kind: str, channels: int) -> Network:
        if name not in self.position.networks:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(self.settings.seed)
                self.position.networks[name] = NETWORKS[kind](channels).eval()
        network = self.position.networks[name]
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _draw_pool(self, groups: Sequence[Group], share: float) -> Pool | None:
        steps = self.budget.limit * (1 if self.budget.counts_steps else _TYPICAL_STEPS_PER_SECOND)
        least, most = _POOL_PIXELS_RANGE
        pixels = min(max(int(share * steps * _POOL_PIXELS_PER_STEP[self.device.type]), least), most)
        return draw_pool(
            self.inputs, groups, pixels, self.settings.seed, self.device, self.on_error
        )

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, bfloat16_is_faster(self.device))

    def _report(self, stage: Stage) -> None:
        if self.progress is not None:
            self.progress(stage.name, min(self.budget.spent, 1.0))

    def _save_checkpoint(self) -> None:
        if self.checkpoint is None:
            return
        position = dict(vars(self.position))
        networks, optimiser = position.pop("networks"), position.pop("optimiser")
        record = {
            "fingerprint": self.fingerprint,
            "config": dataclasses.asdict(self.settings),
            "position": position,
            "noise": self.noise,
            "steps": self.budget.steps,
            "seconds": self.budget.seconds,
        }
        Archive("checkpoint", networks, record, optimiser).save(self.checkpoint)


def _pixels(group: Group) -> int:
    return group.summary.pixels // len(group.summary.calibration)
