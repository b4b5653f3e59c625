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
from csu_fast.inference.kinds import Kind
from csu_fast.inference.model import Model
from csu_fast.networks import Network
from csu_fast.networks.unet import UNet
from csu_fast.noise.models import NoiseModel
from csu_fast.training.budget import Budget
from csu_fast.training.feed import Feed, Layers
from csu_fast.training.findings import findings
from csu_fast.training.interrupts import whole_or_not_at_all
from csu_fast.training.job import TrainingJob
from csu_fast.training.labels import label_pool
from csu_fast.training.layers import layers_for
from csu_fast.training.pool import Group, Pool, draw_pool, noisy_groups
from csu_fast.training.recipes import Stage
from csu_fast.training.starting import start_from_shipped
from csu_fast.training.step import Step, usual_rate
from csu_fast.training.surprises import with_surprises

Progress = Callable[[str, float], None]  # the stage's name, and the share of the budget spent

_SECONDS_BETWEEN_CHECKPOINTS = 10.0
_STEPS_A_POINT = 50  # of the training curve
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
    noise: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    curve: list[tuple[str, int, float]] = field(default_factory=list)
    networks: dict[str, Network] = field(default_factory=dict)
    optimiser: dict[str, Tensor] = field(default_factory=dict)


class Training:
    """One run of a job. Each kind of plane gets its own networks.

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
        config = self.job.config | {"steps": self.budget.steps}
        if not networks:
            # With no noise anywhere, an untrained residual network does the right thing: nothing.
            with torch.random.fork_rng(devices=[]):
                networks, config["readout"] = {"grey": UNet(1, uncertainty=True)}, None
        noise = [channel for found in self.position.noise.values() for channel in found]
        return Model(networks, config, noise, self.device, self.position.curve)

    def _train_all(self) -> dict[str, Network]:
        groups = noisy_groups(self.job)
        # The square root keeps a few files of one kind from getting no budget at all.
        weights = [math.sqrt(sum(map(_pixels, members))) for members in groups.values()]
        trained, numbers, planned = {}, itertools.count(), 0.0
        for (kind, members), weight in zip(groups.items(), weights, strict=True):
            stages, share = self.job.stages_for(kind), weight / sum(weights)
            pool = self._draw_pool(kind, stages[0], members, share)
            network = None
            for stage, number in zip(stages, numbers, strict=False):
                name, planned = f"{kind.name}-{stage.name}", planned + share * stage.share
                teacher, network = network, self._network(name, stage, kind, network)
                if number < self.position.stage:
                    continue
                if pool is not None:
                    self._report(stage)
                    layers = self._layers(stage, pool, teacher)
                    self._train_stage(name, stage, network, layers, round(planned, 9))
                    if network.blind and len(stages) == 1:  # it needs a noise curve to predict
                        self._label(pool, network, self.position.stage_steps)
                with whole_or_not_at_all():
                    self.position.previous_stage_steps = self.position.stage_steps
                    self.position.stage, self.position.stage_steps = number + 1, 0
                    self.position.optimiser = {}
            if pool is not None and network is not None:
                trained[kind.name] = network
        return trained

    def _layers(self, stage: Stage, pool: Pool, teacher: Network | None) -> Layers:
        if stage.is_student:
            return self._label(pool, teacher, self.position.previous_stage_steps)
        return layers_for(stage.method, pool, self.settings.noise or self.settings.add_noise)

    def _label(self, pool: Pool, network: Network | None, steps: int) -> Layers:
        """By `network`, which trained for `steps`, or else by the caller's teacher."""
        teacher: Any = self.job.teacher
        first = self.job.stages_for(pool.kind)[0]
        if first.method.needs == "target":
            pool = self._noisy(pool)
        if network is not None:
            teacher = Denoiser(
                network, None if pool.kind.correlated else self.settings.teacher_method
            )
            seen = steps * first.batch * first.patch**2
            pool = pool.thinned(max(int(seen * _LABELLED_SHARE), _LEAST_POOL_PIXELS))
        labels = label_pool(pool, teacher, self.device)
        self.position.noise[pool.kind.name] = [
            channel for group, curves in labels.curves for channel in findings(group, curves)
        ]
        return labels.layers(pool)

    def _noisy(self, pool: Pool) -> Pool:
        """Any added noise is one fixed draw, as a user's is."""
        return pool.with_noise(self._added_noise, self.settings.seed) if self._added_noise else pool

    def _train_stage(
        self, name: str, stage: Stage, network: Network, layers: Layers, end: float
    ) -> None:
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
        pixels = max(float(layers.tiles["mask"].sum()), 1)
        most_steps, summed = stage.most_visits * pixels / (stage.batch * stage.patch**2), 0

        network.train()
        while (spent := budget.spent) < end and position.stage_steps < most_steps:
            by_budget = (spent - position.stage_began) / (end - position.stage_began)
            progress = max(by_budget, position.stage_steps / most_steps)
            with whole_or_not_at_all():
                feed.advance_to(position.stage_steps)
                step(progress, self._rate(position.stage_steps + 1, progress))
                position.patches_drawn += stage.batch
                position.stage_steps += 1
                budget.steps += 1
                summed += 1
                if summed >= _STEPS_A_POINT * (1 + position.stage_steps // 10_000):
                    position.curve.append((name, budget.steps, step.loss_sum.item() / summed))
                    step.loss_sum.zero_()
                    summed = 0
            self._report(stage)
            if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_CHECKPOINTS:
                self._save_checkpoint()
        network.eval()
        if not _is_finite(network):
            raise TrainingError(f"the {stage.name} diverged, so no model was made")

    def _rate(self, number: int, progress: float) -> float:
        if self.settings.halvings is not None:
            return 0.5 ** sum(progress >= share for share in self.settings.halvings)
        return usual_rate(number, progress)

    def _network(self, name: str, stage: Stage, kind: Kind, teacher: Network | None) -> Network:
        if name not in self.position.networks:
            network = self.job.build(stage, kind.channels)
            if stage.starts_as_teacher and teacher is not None:
                network.load_state_dict(teacher.state_dict())
            elif stage.starts_as_shipped:
                start_from_shipped(network)
            self.position.networks[name] = network
        network = self.position.networks[name]
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _draw_pool(
        self, kind: Kind, first: Stage, groups: Sequence[Group], share: float
    ) -> Pool | None:
        """No larger than the run could visit."""
        rate = (
            first.batch * first.patch**2
            if self.budget.counts_steps
            else _TYPICAL_PIXELS_PER_SECOND[self.device.type]
        )
        visited = share * self.budget.limit * rate * (_LABELLED_SHARE if first.is_student else 1)
        most = _MOST_POOL_VALUES[self.device.type] // (kind.channels * (1 + 2 * kind.stack))
        pixels = min(max(int(visited), _LEAST_POOL_PIXELS), most)
        if (pool := draw_pool(self.job, kind, groups, pixels, self.on_error)) is None:
            return None
        if kind.stack:
            return with_surprises(pool, self.settings.seed)
        return pool if first.method.needs == "target" else self._noisy(pool)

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
            "steps": self.budget.steps,
            "seconds": self.budget.seconds,
        }
        Archive("checkpoint", networks, record, optimiser).save(self.checkpoint)


def _is_finite(network: Network) -> bool:
    return all(value.isfinite().all() for value in network.state_dict().values())


def _pixels(group: Group) -> int:
    return group.summary.pixels // len(group.summary.calibration)
