"""What is to be trained, checked as a whole before any of it starts."""

import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from csu_fast.inference.kinds import Kind
from csu_fast.inference.model import Model, load
from csu_fast.networks import Network
from csu_fast.noise.calibration import Calibration, natural_white
from csu_fast.training.recipes import Stage, plan_stages
from csu_fast.training.settings import Settings, default_steps, network_options
from csu_fast.training.survey import Surveyed


class TrainingJob:
    """`teacher` is a model, its file or a module, to take the place of the first stage."""

    def __init__(
        self,
        inputs: Sequence[Surveyed],
        settings: Settings,
        device: torch.device,
        teacher: Any = None,
    ) -> None:
        if isinstance(teacher, str | os.PathLike):
            teacher = load(teacher, device)
        if not isinstance(teacher, Model | nn.Module | None):
            raise ValueError(f"teacher must be a model, its file or a module, not {teacher!r}")
        series = [one for surveyed in inputs for one in surveyed.series]
        if settings.add_noise and settings.white is None and series:
            # Clean images have no noise level to be scaled by.
            white = natural_white(series[0].name, series[0].dtype, series[0].calibration)
            settings = dataclasses.replace(settings, white=white)
        self.inputs, self.settings, self.device, self.teacher = inputs, settings, device, teacher
        # The default recipe follows the noise and the stacks that it finds.
        self.adapts = settings.method == "csu" and teacher is None and settings.white is None
        self.stages = self.stages_for(Kind(1))
        self._check_pairs()
        # Tiles are a multiple of this, so that every stage's network can take a whole one.
        self.alignment = math.lcm(16, *map(self._patch_multiple, self.stages))
        self.steps = settings.steps
        if settings.steps is None and settings.seconds is None:
            self.steps = default_steps(sum(one.pixels for one in series), device.type)
        self.fingerprint = self._fingerprint()

    def kind_of(self, channels: int, calibration: Calibration) -> Kind:
        if not self.adapts:
            return Kind(channels)
        takes_context = "context" in network_options(self.settings.network)
        return Kind(channels, takes_context and bool(calibration.stack), calibration.correlated)

    def stages_for(self, kind: Kind) -> list[Stage]:
        return plan_stages(self.settings, self.device, self.teacher is not None, kind)

    @property
    def config(self) -> dict[str, Any]:
        """What its model will record, but for the steps taken."""
        settings = self.settings
        usual_student = settings.student_form == "corrected"
        return dataclasses.asdict(settings) | {
            "readout": None if self.stages[-1].is_student else settings.teacher_method,
            "keeps_mean": self.adapts,
            "error_bars": settings.teacher_method == "laine"
            and self.teacher is None
            and usual_student
            and settings.uncertainty_loss in (None, "squared"),
            "device": self.device.type,
            "fingerprint": self.fingerprint,
        }

    def build(self, stage: Stage, channels: int) -> Network:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            try:
                return stage.build(channels).eval()
            except (TypeError, ValueError, IndexError, RuntimeError) as error:
                options = self.settings.network_options
                raise ValueError(f"network_options {options} make no network: {error}") from error

    def _check_pairs(self) -> None:
        method, needed = self.settings.method, self.stages[0].method.needs == "target"
        paired = any(surveyed.target for surveyed in self.inputs)
        if paired and not needed:
            raise ValueError(f"targets are for the methods n2n and supervised, not {method}")
        if needed and paired == bool(self.settings.add_noise):
            raise ValueError(f"method {method} needs either targets or add_noise")

    def _patch_multiple(self, stage: Stage) -> int:
        multiple = math.lcm(
            self.build(stage, 1).alignment * stage.method.shrinks_by, stage.method.grid
        )
        if stage.patch % multiple:
            raise ValueError(f"patch must be a multiple of {multiple} here, not {stage.patch}")
        return multiple

    def _fingerprint(self) -> str:
        """Tells one job from another, without regard to where its files lie."""
        data = [
            (
                one.name,
                one.plane_shape,
                one.frame_count,
                group.offset.tolist(),
                group.noise.tolist(),
            )
            for surveyed in self.inputs
            for side in filter(None, (surveyed, surveyed.target))
            for one in side.series
            for group in one.calibration
        ]
        job = json.dumps([dataclasses.asdict(self.settings), self.device.type, data])
        digest = hashlib.sha256(job.encode())
        teachers = (
            self.teacher.networks.values() if isinstance(self.teacher, Model) else [self.teacher]
        )
        for module in teachers:
            for tensor in () if module is None else module.state_dict().values():
                digest.update(tensor.double().numpy(force=True).tobytes())
        return digest.hexdigest()[:16]
