"""The training loop."""

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from csu_fast.engine import accelerate
from csu_fast.errors import InputError, TrainingError
from csu_fast.inference.archive import Archive, read_archive
from csu_fast.inference.denoiser import Denoiser
from csu_fast.inference.model import Model, plane_kind
from csu_fast.networks import Network
from csu_fast.networks.unet import UNet
from csu_fast.noise.models import NoiseModel
from csu_fast.training.budget import Budget
from csu_fast.training.feed import Feed, Layers
from csu_fast.training.interrupts import whole_or_not_at_all
from csu_fast.training.job import TrainingJob
from csu_fast.training.labels import label_pool
from csu_fast.training.layers import layers_for
from csu_fast.training.pool import Group, Pool, draw_pool, noisy_groups
from csu_fast.training.recipes import Stage
from csu_fast.training.step import Step

Progress = Callable[[str, float], None]  # the stage's name, and the share of the budget spent

_SECONDS_BETWEEN_CHECKPOINTS = 10.0
_WARM_UP_STEPS = 20
_DECAY_SHARE = 0.7
_LEAST_POOL_PIXELS = 2**18
_MOST_POOL_VALUES = {"cpu": 2**24, "cuda": 2**27}
_TYPICAL_PIXELS_PER_SECOND = {"cpu": 2**20, "cuda": 2**24}
# A teacher labels this share of the pixels that it trained on, which takes a tenth of its time.
_LABELLED_SHARE = 1 / 4


@dataclass
class _Position:
    """Where a run stands. With its networks and the optimiser's state, this is a checkpoint."""

    stage: int = 0
    stage_steps: int = 0
    stage_began: float = 0.0  # as a share of the budget
    patches_drawn: int = 0
    previous_stage_steps: int = 0
    networks: dict[str, Network] = field(default_factory=dict)
    optimiser: dict[str, Tensor] = field(default_factory=dict)


class Training:
    """One run of a job. Grey, colour and raw planes each get their own networks.

    Args:
        checkpoint: where the run is saved every few seconds and on Ctrl-C, for `resume`.
        on_error: hears of inputs that turn out to be unreadable, instead of the run failing.
    """

    def __init__(
        self,
        job: TrainingJob,
        checkpoint: Path | None = None,
        progress: Progress | None = None,
        on_error: Callable[[InputError], None] | None = None,
    ) -> None:
        self.job, self.settings, self.device = job, job.settings, job.device
        self.checkpoint, self.progress, self.on_error = checkpoint, progress, on_error
        self.budget = Budget(job.steps, job.settings.seconds)
        self.position = _Position()
        self._saved_at = time.monotonic()
        self.noise: dict[str, list[dict[str, Any]]] = {}
        added, white = job.settings.add_noise, job.settings.white
        self._added_noise = NoiseModel.parse(added, white) if added and white else None

    def resume(self) -> None:
        assert self.checkpoint is not None
        saved = read_archive(self.checkpoint, "checkpoint")
        if saved.record["fingerprint"] != self.job.fingerprint:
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
                networks = self._train_all()
        except KeyboardInterrupt:
            with whole_or_not_at_all():
                self._save_checkpoint()
            raise
        alone = networks and not self.job.stages[-1].is_student
        config = dataclasses.asdict(self.settings) | {
            "steps": self.budget.steps,
            "readout": self.settings.teacher_method if alone else None,
            "device": self.device.type,
            "fingerprint": self.job.fingerprint,
        }
        noise = [curve for curves in self.noise.values() for curve in curves]
        # With no noise anywhere, an untrained residual network does the right thing: nothing.
        with torch.random.fork_rng(devices=[]):
            return Model(networks or [UNet(1)], config, noise, self.device)

    def _train_all(self) -> list[Network]:
        stages = self.job.stages
        groups = noisy_groups(self.job.inputs, self.settings.white, self._added_noise is not None)
        # The square root keeps a few files of one kind from getting no budget at all.
        weights = [math.sqrt(sum(map(_pixels, members))) for members in groups.values()]
        shares = [weight / sum(weights) for weight in weights]
        ends = itertools.accumulate(share * stage.share for share in shares for stage in stages)
        schedule = enumerate(round(end, 9) for end in ends)
        trained = []
        for (channels, members), share in zip(groups.items(), shares, strict=True):
            pool = self._draw_pool(members, share)
            network = None
            for stage, (number, end) in zip(stages, schedule, strict=False):
                name = f"{plane_kind(channels)}-{stage.name}"
                teacher, network = network, self._network(name, stage, channels, network)
                if number < self.position.stage:
                    continue
                if pool is not None:
                    self._report(stage)
                    self._train_stage(stage, network, self._layers(name, stage, pool, teacher), end)
                    if network.blind and len(stages) == 1:  # it needs a noise curve to predict
                        self._label(name, pool, network, self.position.stage_steps)
                with whole_or_not_at_all():
                    self.position.previous_stage_steps = self.position.stage_steps
                    self.position.stage, self.position.stage_steps = number + 1, 0
                    self.position.optimiser = {}
            assert network is not None
            trained += [network] * (pool is not None)
        return trained

    def _layers(self, name: str, stage: Stage, pool: Pool, teacher: Network | None) -> Layers:
        if stage.is_student:
            return self._label(name, pool, teacher, self.position.previous_stage_steps)
        if stage.method.needs != "target":
            pool = self._noisy(pool)
        return layers_for(stage.method, pool, self.settings.noise or self.settings.add_noise)

    def _noisy(self, pool: Pool) -> Pool:
        """Any added noise is one fixed draw, as a user's is."""
        return pool.with_noise(self._added_noise, self.settings.seed) if self._added_noise else pool

    def _label(self, name: str, pool: Pool, network: Network | None, steps: int) -> Layers:
        """By `network`, which trained for `steps`, or else by the caller's teacher."""
        pool = self._noisy(pool)
        teacher: Any = self.job.teacher
        if network is not None:
            teacher = Denoiser(network, self.settings.teacher_method)
            first = self.job.stages[0]
            seen = steps * first.batch * first.patch**2
            pool = pool.thinned(max(int(seen * _LABELLED_SHARE), _LEAST_POOL_PIXELS))
        layers, self.noise[name] = label_pool(pool, teacher, self.device)
        return layers

    def _train_stage(self, stage: Stage, network: Network, layers: Layers, end: float) -> None:
        position, budget, feed = self.position, self.budget, Feed(layers, self.device)
        fresh_noise = self._added_noise if stage.method.needs == "target" else None
        step = Step(
            stage, self.settings, accelerate(network), feed, position.patches_drawn, fresh_noise
        )
        for key, saved in position.optimiser.items():
            step.optimiser.state[key].copy_(saved)
        position.optimiser = step.optimiser.state
        if position.stage_steps == 0:
            position.stage_began = budget.spent

        network.train()
        while (spent := budget.spent) < end:
            progress = (spent - position.stage_began) / (end - position.stage_began)
            with whole_or_not_at_all():
                feed.advance_to(position.stage_steps)
                step(progress, self._rate(position.stage_steps + 1, progress))
                position.patches_drawn += stage.batch
                position.stage_steps += 1
                budget.steps += 1
            self._report(stage)
            if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_CHECKPOINTS:
                self._save_checkpoint()
        network.eval()
        if not _is_finite(network):
            raise TrainingError(f"the {stage.name} diverged, so no model was made")

    def _rate(self, number: int, progress: float) -> float:
        if self.settings.halvings is not None:
            return 0.5 ** sum(progress >= share for share in self.settings.halvings)
        return min(number / _WARM_UP_STEPS, 1) * min((1 - progress) / _DECAY_SHARE, 1)

    def _network(self, name: str, stage: Stage, channels: int, teacher: Network | None) -> Network:
        if name not in self.position.networks:
            network = self.job.build(stage, channels)
            if stage.starts_as_teacher and teacher is not None:
                network.load_state_dict(teacher.state_dict())
            self.position.networks[name] = network
        network = self.position.networks[name]
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _draw_pool(self, groups: Sequence[Group], share: float) -> Pool | None:
        """No larger than the run could visit."""
        first, kind = self.job.stages[0], self.device.type
        rate = (
            first.batch * first.patch**2
            if self.budget.counts_steps
            else _TYPICAL_PIXELS_PER_SECOND[kind]
        )
        visited = share * self.budget.limit * rate * (_LABELLED_SHARE if first.is_student else 1)
        most = _MOST_POOL_VALUES[kind] // groups[0].summary.plane_shape[0]
        pixels = min(max(int(visited), _LEAST_POOL_PIXELS), most)
        return draw_pool(
            self.job.inputs, groups, pixels, self.job.alignment, self.settings.seed, self.on_error
        )

    def _report(self, stage: Stage) -> None:
        if self.progress is not None:
            self.progress(stage.name, min(self.budget.spent, 1.0))

    def _save_checkpoint(self) -> None:
        self._saved_at = time.monotonic()
        networks = self.position.networks.values()
        if self.checkpoint is None or not all(map(_is_finite, networks)):
            return
        position = dict(vars(self.position))
        networks, optimiser = position.pop("networks"), position.pop("optimiser")
        record = {
            "fingerprint": self.job.fingerprint,
            "config": dataclasses.asdict(self.settings),
            "position": position,
            "noise": self.noise,
            "steps": self.budget.steps,
            "seconds": self.budget.seconds,
        }
        Archive("checkpoint", networks, record, optimiser).save(self.checkpoint)


def _is_finite(network: Network) -> bool:
    return all(value.isfinite().all() for value in network.state_dict().values())


def _pixels(group: Group) -> int:
    return group.summary.pixels // len(group.summary.calibration)
