"""The training loop."""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from csu_fast import team
from csu_fast.engine import accelerate
from csu_fast.errors import InputError, TrainingError
from csu_fast.inference.archive import Archive, read_archive
from csu_fast.inference.devices import repeatable
from csu_fast.inference.model import Model
from csu_fast.networks import Network
from csu_fast.networks.unet import UNet
from csu_fast.training.budget import Budget
from csu_fast.training.drawing import noisy_groups
from csu_fast.training.feed import Feed, Layers
from csu_fast.training.findings import Finding
from csu_fast.training.interrupts import whole_or_not_at_all
from csu_fast.training.job import TrainingJob
from csu_fast.training.lessons import Lessons
from csu_fast.training.logs import Logs, Point
from csu_fast.training.recipes import Stage
from csu_fast.training.starting import start_from_shipped
from csu_fast.training.step import Step, usual_rate

Progress = Callable[[str, float], None]  # the stage's name, and the share of the budget spent

_SECONDS_BETWEEN_CHECKPOINTS = 10.0
_STEPS_A_POINT = 50  # of the training curve, at first


@dataclass
class _Position:
    """Where a run stands. With its networks and the optimiser's state, this is a checkpoint."""

    stage: int = 0
    stage_steps: int = 0
    stage_began: float = 0.0  # as a share of the budget
    patches_drawn: int = 0
    previous_stage_steps: int = 0
    noise: dict[str, list[Finding]] = field(default_factory=dict)
    curve: list[Point] = field(default_factory=list)
    networks: dict[str, Network] = field(default_factory=dict)
    optimiser: dict[str, Tensor] = field(default_factory=dict)


class Training:
    """One run of a job, by every process of the team. Each kind of plane gets its own networks.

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
        logs: Logs | None = None,
    ) -> None:
        self.job, self.settings, self.device = job, job.settings, job.device
        self.checkpoint, self.progress, self.on_error = checkpoint, progress, on_error
        self.logs = logs or Logs()
        self.budget = Budget(job.steps, job.settings.seconds)
        self.position = _Position()
        self._saved_at = time.monotonic()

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
        team.gather(None)  # everyone has read any checkpoint before the leader replaces it
        try:
            # Leaving inference mode also turns gradients on, whatever the caller had set.
            with (
                torch.inference_mode(False),
                torch.autocast(self.device.type, enabled=False),
                repeatable(),
            ):
                networks, fusions = self._train_all()
        except KeyboardInterrupt:
            with whole_or_not_at_all():
                self._save_checkpoint()
            raise
        config = self.job.config | {"steps": self.budget.steps}
        if not networks:
            # With no noise anywhere, an untrained residual network does the right thing: nothing.
            with torch.random.fork_rng(devices=[]):
                networks, config["readout"] = {"grey": UNet(1, uncertainty=True)}, None
        if team.leads():
            self.logs.write(self.position.curve)
        noise = [channel for found in self.position.noise.values() for channel in found]
        return Model(networks, config, noise, self.device, self.position.curve, fusions)

    def _train_all(self) -> tuple[dict[str, Network], dict[str, Network]]:
        """A model's networks and its fusions."""
        groups, position = noisy_groups(self.job), self.position
        # The square root keeps a few files of one kind from getting no budget at all.
        weights = [math.sqrt(sum(group.pixels for group in kind)) for kind in groups.values()]
        denoisers = dict(self.job.backbone.networks) if self.job.backbone else {}
        fusions, numbers, left = {}, itertools.count(), 1.0
        for (kind, members), weight in zip(groups.items(), weights, strict=True):
            share = weight / sum(weights)
            lessons = Lessons(self.job, kind, members, self.budget, share, self.on_error)
            readable = all(team.gather(lessons.pool(0) is not None))
            earlier: list[Network] = []
            for stage, number in zip(lessons.stages, numbers, strict=False):
                name, portion = f"{kind.name}-{stage.name}", round(share * stage.share / left, 9)
                left -= share * stage.share
                network = self._network(name, stage, kind.channels, earlier)
                if number >= position.stage:
                    if readable:
                        self._train_stage(name, stage, lessons, earlier, portion)
                    with whole_or_not_at_all():
                        position.previous_stage_steps = position.stage_steps
                        position.stage, position.stage_steps, position.optimiser = number + 1, 0, {}
                earlier.append(network)
                if readable and stage.is_fusion:
                    fusions[f"fusion-{kind.name}"] = network
                    fusions |= {f"teacher-{kind.name}": earlier[0]} if stage.takes_teacher else {}
                elif readable:
                    denoisers[kind.name] = network
        return denoisers, fusions

    def _train_stage(
        self, name: str, stage: Stage, lessons: Lessons, earlier: list[Network], portion: float
    ) -> None:
        """Round by round, until it has spent `portion` of what is left or more would overfit."""
        position, network, length = (
            self.position,
            self.position.networks[name],
            lessons.round_length(stage),
        )
        most_steps = stage.most_visits * lessons.pixels / (stage.pixels_a_step * team.size())
        most_steps = min(max(most_steps, stage.step_limits[0]), stage.step_limits[1])
        self._report(stage)
        while True:
            number = int(position.stage_steps // length)
            if (pool := lessons.pool(number)) is None:
                raise TrainingError("the inputs can no longer be read")
            layers = lessons.layers(stage, pool, earlier, position.previous_stage_steps)
            if position.stage_steps == 0:
                position.stage_began = self.budget.agreed
            end = round(position.stage_began + portion * (1 - position.stage_began), 9)
            if length < math.inf and self.budget.has_room_for(length, end):
                lessons.read_ahead(number + 1)
            with contextlib.closing(self._step(stage, network, layers, lessons)) as step:
                if self._run_steps(name, step, end, most_steps, (number + 1) * length):
                    break
        if not _is_finite(network):
            raise TrainingError(f"the {stage.name} diverged, so no model was made")
        if network.blind and not any(later.is_student for later in lessons.stages):
            # It needs a noise curve to predict.
            lessons.label(lessons.noisy(pool), network, position.stage_steps)
        found = team.gather(lessons.found or [])
        if any(found):
            own = {(one["series"], one["channel"], one["level"]): one for of in found for one in of}
            position.noise[lessons.kind.name] = list(own.values())

    def _step(self, stage: Stage, network: Network, layers: Layers, lessons: Lessons) -> Step:
        position, feed = self.position, Feed(layers, self.device)
        fresh_noise = lessons.added_noise if stage.method.needs == "target" else None
        step = Step(
            stage,
            self.settings,
            accelerate(network, precision=self.settings.precision, static=True),
            feed,
            position.patches_drawn,
            fresh_noise,
        )
        for key, saved in position.optimiser.items():
            step.optimiser.state[key].copy_(saved)
        position.optimiser = step.optimiser.state
        return step

    def _run_steps(self, name: str, step: Step, end: float, most: float, pause: float) -> bool:
        """Up to step `pause` of the stage. Returns whether the stage is over."""
        position, budget, summed = self.position, self.budget, 0
        step.network.train()
        while (spent := budget.agreed) < end and position.stage_steps < min(most, pause):
            by_budget = (spent - position.stage_began) / (end - position.stage_began)
            progress = max(by_budget, position.stage_steps / most)
            with whole_or_not_at_all():
                step.feed.advance_to(position.stage_steps)
                step(progress, self._rate(position.stage_steps + 1, progress))
                position.patches_drawn += step.stage.batch * team.size()
                position.stage_steps += 1
                budget.steps += 1
                if (summed := summed + 1) >= _STEPS_A_POINT * (1 + position.stage_steps // 10_000):
                    position.curve.append((name, budget.steps, step.loss_sum.item() / summed))
                    step.loss_sum.zero_()
                    summed = 0
            self._report(step.stage)
            if time.monotonic() > self._saved_at + _SECONDS_BETWEEN_CHECKPOINTS:
                self._save_checkpoint()
        step.network.eval()
        return spent >= end or position.stage_steps >= most

    def _rate(self, number: int, progress: float) -> float:
        if self.settings.halvings is not None:
            return 0.5 ** sum(progress >= share for share in self.settings.halvings)
        return usual_rate(number, progress)

    def _network(self, name: str, stage: Stage, channels: int, earlier: list[Network]) -> Network:
        if name not in self.position.networks:
            network = self.job.build(stage, channels)
            if stage.starts_as_teacher and earlier:
                network.load_state_dict(earlier[-1].state_dict())
            elif stage.starts_as_shipped:
                start_from_shipped(network)
            self.position.networks[name] = network
        network = self.position.networks[name]
        return network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _report(self, stage: Stage) -> None:
        if self.progress is not None:
            self.progress(stage.name, min(self.budget.spent, 1.0))

    def _save_checkpoint(self) -> None:
        self._saved_at = time.monotonic()
        if not team.leads():
            return
        self.logs.write(self.position.curve)
        position = dict(vars(self.position))
        networks, optimiser = position.pop("networks"), position.pop("optimiser")
        if self.checkpoint is None or not all(map(_is_finite, networks.values())):
            return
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
