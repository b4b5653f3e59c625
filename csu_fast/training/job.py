"""What is to be trained, checked as a whole before any of it starts."""

import copy
import dataclasses
import hashlib
import json
import math
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from csu_fast.errors import InputError
from csu_fast.inference.kinds import Kind
from csu_fast.inference.loading import load
from csu_fast.inference.model import NATURAL, Model
from csu_fast.methods import METHODS
from csu_fast.networks import Network
from csu_fast.noise.calibration import Calibration, natural_white
from csu_fast.training.recipes import Stage, plan_fusion, plan_stages
from csu_fast.training.settings import Settings, default_steps, network_options
from csu_fast.training.survey import SeriesSummary, Surveyed


class TrainingJob:
    """`teacher` and `backbone` are each a model, its file or a module. A teacher takes the place of
    the first stage. A backbone takes the place of them all, and only its fusion is trained.
    """

    def __init__(
        self,
        inputs: Sequence[Surveyed],
        settings: Settings,
        device: torch.device,
        teacher: Any = None,
        backbone: Any = None,
    ) -> None:
        if isinstance(teacher, str | os.PathLike):
            teacher = load(teacher, device)
        if not isinstance(teacher, Model | nn.Module | None):
            raise ValueError(f"teacher must be a model, its file or a module, not {teacher!r}")
        series = [one for surveyed in inputs for one in surveyed.series]
        self.backbone = self._loaded_backbone(backbone, series, settings, device)
        scale = self.backbone.config.get("white") if self.backbone else None
        if settings.white is None and series and (scale or settings.add_noise):
            # Clean images have no noise level to be scaled by.
            if scale in (None, NATURAL):
                scale = natural_white(series[0].name, series[0].dtype, series[0].calibration)
            settings = dataclasses.replace(settings, white=scale)
        self.inputs, self.settings, self.device, self.teacher = inputs, settings, device, teacher
        # The default recipe follows the noise and the stacks that it finds.
        self.adapts = settings.method == "csu" and teacher is None and settings.white is None
        self.paired = METHODS[settings.teacher_method].needs == "target" and teacher is None
        stages = self.stages_for(Kind(1))
        self._check_pairs()
        # Tiles are a multiple of this, so that every stage's network can take a whole one.
        self.alignment = math.lcm(32 if self.backbone else 16, *map(self._patch_multiple, stages))
        self.steps = settings.steps
        if settings.steps is None and settings.seconds is None:
            self.steps = default_steps(sum(one.pixels for one in series), device.type)
        self.fingerprint = self._fingerprint()

    @staticmethod
    def _loaded_backbone(
        backbone: Any, series: Sequence[SeriesSummary], settings: Settings, device: torch.device
    ) -> Model | None:
        if backbone is None:
            return None
        if settings.fusion is None:
            raise ValueError("a backbone is for training a fusion, so choose one")
        if not isinstance(backbone, Model):
            backbone = load(backbone, device, channels=series[0].plane_shape[0])
        if (settings.add_noise or settings.white) and not backbone.config.get("white"):
            raise ValueError("add_noise and white need a backbone of a fixed scale")
        for one in series:
            if Kind(one.plane_shape[0]) not in [
                Kind(n.channels) for n in backbone.networks.values()
            ]:
                raise InputError(one.name, "has other channels than the backbone takes")
        networks = copy.deepcopy(backbone.networks)
        return Model(networks, backbone.config, backbone.noise, device, backbone.curve)

    def kind_of(self, channels: int, calibration: Calibration) -> Kind:
        found = Kind(channels, bool(calibration.stack), calibration.correlated)
        if self.backbone is not None:
            own = [name for name, one in self.backbone.networks.items() if one.channels == channels]
            return Kind.named(found.nearest(own) or own[0])
        if not self.adapts:
            return Kind(channels)
        takes_context = "context" in network_options(self.settings.network)
        return found._replace(stack=found.stack and takes_context)

    def stages_for(self, kind: Kind) -> list[Stage]:
        if self.backbone is not None:
            return [plan_fusion(self.settings, self.device, teacher=False, share=1.0)]
        return plan_stages(self.settings, self.device, self.teacher is not None, kind)

    @property
    def config(self) -> dict[str, Any]:
        """What its model will record, but for the steps taken."""
        settings = self.settings
        run = {
            "fusion": settings.fusion,
            "device": self.device.type,
            "fingerprint": self.fingerprint,
        }
        if self.backbone is not None:
            return self.backbone.config | run
        taught = settings.teacher_method == "laine" and self.teacher is None
        usual_loss = settings.uncertainty_loss in (None, "squared")
        return (
            dataclasses.asdict(settings)
            | run
            | {
                "readout": settings.teacher_method if settings.student_form == "none" else None,
                "keeps_mean": self.adapts,
                "error_bars": taught and usual_loss and settings.student_form == "corrected",
            }
        )

    def build(self, stage: Stage, channels: int) -> Network:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.settings.seed)
            try:
                return stage.build(channels).eval()
            except (TypeError, ValueError, IndexError, RuntimeError) as error:
                name = "fusion_options" if stage.is_fusion else "network_options"
                options = getattr(self.settings, name)
                raise ValueError(f"{name} {options} make no network: {error}") from error

    def _check_pairs(self) -> None:
        method, needed = self.settings.method, self.paired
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
        modules = [self.teacher]
        for model in self.teacher, self.backbone:
            modules += model.networks.values() if isinstance(model, Model) else ()
        for module in (one for one in modules if isinstance(one, nn.Module)):
            for tensor in module.state_dict().values():
                digest.update(tensor.double().numpy(force=True).tobytes())
        return digest.hexdigest()[:16]
