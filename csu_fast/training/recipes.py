"""Settings as a sequence of stages for the training loop."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from csu_fast.inference.kinds import Kind
from csu_fast.methods import METHODS
from csu_fast.methods.base import Batch, Method
from csu_fast.methods.cyclic_shift import FORMS
from csu_fast.methods.fusion import FUSION
from csu_fast.methods.recorruption import MIRRORED_R2R
from csu_fast.networks import NETWORKS, Network
from csu_fast.networks.fusion import AttentionFusion, Blend
from csu_fast.noise.stacks import CONTEXT
from csu_fast.training.settings import Settings, network_options

_TUNING_RATE = 0.001
# At 100 visits a teacher has learnt the noise of one small image, and costs it 0.3 to 1.7 dB.
_MOST_VISITS = {"teacher": 20, "student": 100, "fusion": 10}
# Given longer, a network learns to tell drawn noise from a camera's own, and keeps the camera's.
_CORRELATED_STEPS = {"teacher": 250, "student": 600}
_STEPS_TO_LEARN_ANYTHING = 300
_BLEND_RATE = 0.02


@dataclass(frozen=True)
class Stage:
    name: str
    method: Method
    loss: Callable[[nn.Module, Batch], Tensor]
    build: Callable[[int], Network]  # from the number of channels
    share: float  # of the budget
    batch: int
    patch: int
    learning_rate: float | None
    is_student: bool = False
    is_fusion: bool = False
    takes_teacher: bool = False  # as a branch of the fusion
    starts_as_teacher: bool = False
    starts_as_shipped: bool = False
    most_visits: float = math.inf  # to each pixel of the data, after which it would only overfit
    step_limits: tuple[float, float] = (0, math.inf)  # between which that limit is held

    @property
    def pixels_a_step(self) -> int:
        return self.batch * self.patch**2


def plan_fusion(settings: Settings, device: torch.device, teacher: bool, share: float) -> Stage:
    """With `teacher`, there is a blind-spot network to be one of the branches."""
    blends = settings.fusion == "blend"
    own: dict[str, Any] = {"teacher": teacher} if blends else {"attention": settings.fusion}
    build = functools.partial(Blend if blends else AttentionFusion, **own | settings.fusion_options)
    # Many small patches: BatchNorm over a few would hide the brightness that clipping depends on.
    batch, patch = (
        settings.batch or 6 * (32 if device.type == "cuda" else 4),
        settings.patch or FUSION.patch,
    )
    rate = _BLEND_RATE if blends else settings.learning_rate
    visits = math.inf if settings.method in ("supervised", "n2n") else _MOST_VISITS["fusion"]
    return Stage(
        "fusion",
        FUSION,
        FUSION.loss,
        build,
        share,
        batch,
        patch,
        rate,
        is_fusion=True,
        takes_teacher=blends and teacher,
        most_visits=visits,
    )


def _batch(settings: Settings, device: torch.device, passes: int = 1) -> int:
    # The default recipe's networks are so small that 4 patches would not outweigh the optimiser.
    on_cpu = 8 if settings.method == "csu" else 4
    return settings.batch or (32 if device.type == "cuda" else on_cpu) // passes


def plan_stages(
    settings: Settings, device: torch.device, has_teacher: bool, kind: Kind | None = None
) -> list[Stage]:
    """With `has_teacher`, the caller brings the first."""
    stages = _plan_denoiser(settings, device, has_teacher, kind or Kind(1))
    if settings.fusion is None:
        return stages
    share = settings.fusion_share
    blind = len(stages) == 2 and stages[0].method.network is not None
    stages = [dataclasses.replace(stage, share=stage.share * (1 - share)) for stage in stages]
    return [*stages, plan_fusion(settings, device, blind, share)]


def _plan_denoiser(
    settings: Settings, device: torch.device, has_teacher: bool, kind: Kind
) -> list[Stage]:
    form, ours = settings.student_form, settings.method == "csu"
    # A blind spot would read a pixel's noise from its neighbours, if they shared it.
    teaching = MIRRORED_R2R if kind.correlated else METHODS[settings.teacher_method]
    if has_teacher and form == "none":
        raise ValueError(
            "a teacher is for Cyclic Shift, so cyclic_shift must be paper or corrected"
        )
    if settings.uncertainty_loss is None:
        usual = {"none": "none", "paper": "absolute", "corrected": "squared"}[form]
        settings = dataclasses.replace(settings, uncertainty_loss=usual)
    # A student of the teacher's own kind starts from its weights, so the two are built alike.
    alike = not has_teacher and teaching.network is None
    known = network_options(settings.network)
    options: dict[str, Any] = {
        k: v for k, v in teaching.network_options.items() if alike and k in known
    }
    if ours and "summed" in known:
        options["summed"] = True
    if settings.auxiliary_loss != "none":
        options["estimator"] = True
    context: dict[str, Any] = {"context": len(CONTEXT)} if kind.stack else {}
    options |= {"uncertainty": settings.uncertainty_loss != "none"} | settings.network_options
    # A mosaic's networks learn faster from nothing than from the grey start.
    shipped = ours and settings.start == "shipped" and kind.channels != 4
    # A stack's network, or an unusual one, has more to learn than its start knows.
    usual_network = settings.network == "unet" and not settings.network_options
    starts_well = shipped and usual_network
    tunes = starts_well and not kind.stack

    def stage(name: str, method: Method, share: float, rate: float | None, **more: Any) -> Stage:
        own = {} if method.network else options
        build = functools.partial(NETWORKS[method.network or settings.network], **own | context)
        loss = functools.partial(
            method.loss, **{key: getattr(settings, key) for key in method.settings}
        )
        batch = _batch(settings, device, 1 + (method is MIRRORED_R2R))
        patch, rate = settings.patch or method.patch, rate or (_TUNING_RATE if tunes else None)
        return Stage(
            name, method, loss, build, share, batch, patch, rate, starts_as_shipped=shipped, **more
        )

    if form == "none":
        return [stage(settings.teacher_method, teaching, 1.0, settings.learning_rate)]
    share = 0.0 if has_teacher else settings.teacher_share or (0.4 if ours else 0.55)
    rate = settings.student_learning_rate or settings.learning_rate
    student = stage(
        "student", FORMS[form], 1 - share, rate, is_student=True, starts_as_teacher=alike
    )
    if has_teacher:
        return [student]
    teacher = stage("teacher", teaching, share, settings.learning_rate)
    stages = [teacher, student]
    if not ours:
        return stages
    more, least = 1 if tunes else 3, 0 if starts_well else _STEPS_TO_LEARN_ANYTHING
    return [
        dataclasses.replace(
            one,
            most_visits=more * _MOST_VISITS[one.name],
            step_limits=(
                least,
                more * _CORRELATED_STEPS[one.name] if kind.correlated else math.inf,
            ),
        )
        for one in stages
    ]
