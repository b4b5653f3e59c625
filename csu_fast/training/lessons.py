"""What each stage trains on, for one kind of plane."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from csu_fast import team
from csu_fast.errors import InputError
from csu_fast.inference.denoiser import Denoiser
from csu_fast.inference.ensembles import Ensemble
from csu_fast.inference.kinds import Kind
from csu_fast.networks import Network
from csu_fast.noise.models import NoiseModel
from csu_fast.training.branches import paired_layers, unpaired_layers
from csu_fast.training.budget import Budget
from csu_fast.training.drawing import draw_pool
from csu_fast.training.feed import Layers
from csu_fast.training.findings import Finding, findings
from csu_fast.training.job import TrainingJob
from csu_fast.training.labels import label_pool
from csu_fast.training.layers import layers_for, noise_scale
from csu_fast.training.pool import Group, Pool
from csu_fast.training.recipes import Stage
from csu_fast.training.surprises import with_surprises

_LEAST_POOL_PIXELS = 2**18
_MOST_POOL_VALUES = {"cpu": 2**24, "cuda": 2**27}
_TYPICAL_PIXELS_PER_SECOND = {"cpu": 2**20, "cuda": 2**24}
_VISITS_A_ROUND = 12
# A teacher labels up to this share of the pixels that it trained on, in a fifth of its time.
_LABELLED_SHARE = 2 / 3
# A fusion's branches take many passes of the denoiser, and fill many channels.
_FUSED_SHARE, _MOST_FUSED_VALUES = 1 / 16, {"cpu": 2**22, "cuda": 2**25}


class Lessons:
    """Each process draws its pools from its own share of the groups, if there are enough of them.
    Data that one pool cannot hold comes in rounds, and the next is read while this one trains.
    """

    def __init__(
        self,
        job: TrainingJob,
        kind: Kind,
        groups: list[Group],
        budget: Budget,
        share: float,
        on_error: Callable[[InputError], None] | None,
    ) -> None:
        self.job, self.kind, self.stages = job, kind, job.stages_for(kind)
        self.pixels = sum(group.pixels for group in groups)
        self.found: list[Finding] | None = None  # by the latest labelling
        self._on_error, self._pools = on_error, dict[int, Future]()
        sharded = len(groups) >= team.size()
        self._groups: Sequence[Group] = team.share(groups) if sharded else groups
        first, device, settings = self.stages[0], job.device.type, job.settings
        rate = first.pixels_a_step if budget.counts_steps else _TYPICAL_PIXELS_PER_SECOND[device]
        self._visited = share * budget.limit * rate
        # No larger than the run could visit.
        usable = _FUSED_SHARE if first.is_fusion else _LABELLED_SHARE if first.is_student else 1
        most = _MOST_POOL_VALUES[device] // (kind.channels * (1 + 2 * kind.stack))
        self._pool_pixels = min(max(int(self._visited * usable), _LEAST_POOL_PIXELS), most)
        self._has_rounds = self.pixels > self._pool_pixels * (team.size() if sharded else 1)
        added, white = settings.add_noise, settings.white
        self.added_noise = NoiseModel.parse(added, white) if added and white else None

    def round_length(self, stage: Stage) -> float:
        """In steps."""
        if not self._has_rounds or stage.is_fusion:
            return math.inf
        return _VISITS_A_ROUND * self._pool_pixels // stage.pixels_a_step + 1

    def pool(self, number: int) -> Pool | None:
        """That round's. None if no real pixel could be read."""
        self.read_ahead(number)
        self._pools = {n: pool for n, pool in self._pools.items() if n >= number}
        return self._pools[number].result()

    def read_ahead(self, number: int) -> None:
        if number not in self._pools:
            # The thread must end with its task. While its OpenMP workers exist, the training's
            # sleep between calls instead of spinning, and a step takes twice as long.
            reader = ThreadPoolExecutor(1)
            self._pools[number] = reader.submit(self._draw, number)
            reader.shutdown(wait=False)

    def _draw(self, number: int) -> Pool | None:
        pool = draw_pool(
            self.job, self.kind, self._groups, self._pool_pixels, number, self._on_error
        )
        if pool is not None and self.kind.stack:
            return with_surprises(pool, self.job.settings.seed + number)
        return pool

    def layers(self, stage: Stage, pool: Pool, earlier: Sequence[Network], steps: int) -> Layers:
        """`earlier` are the networks of the stages before, the last of which took `steps`."""
        settings = self.job.settings
        if stage.method.needs != "target":  # which gets fresh noise at every step
            pool = self.noisy(pool)
        if stage.is_fusion:
            return self._fusion_layers(stage, pool, earlier)
        if stage.is_student:
            return self.label(pool, earlier[-1] if earlier else None, steps)
        return layers_for(stage.method, pool, settings.noise or settings.add_noise)

    def noisy(self, pool: Pool) -> Pool:
        """Any added noise is one fixed draw, as a user's is."""
        added = self.added_noise
        return pool.with_noise(added, self.job.settings.seed) if added else pool

    def label(self, pool: Pool, network: Network | None, steps: int) -> Layers:
        """By `network`, which trained for `steps`, or else by the caller's teacher."""
        teacher: Any = self.job.teacher
        passes = 1
        if network is not None:
            method = None if self.kind.correlated else self.job.settings.teacher_method
            teacher = Denoiser(network, method)
            affordable = int(steps * self.stages[0].pixels_a_step * _LABELLED_SHARE)
            pool = pool.thinned(max(affordable, _LEAST_POOL_PIXELS))
            passes = affordable // (2 * pool.mask.numel())
        labels = label_pool(pool, teacher, self.job.device, passes)
        self.found = [one for group, curves in labels.curves for one in findings(group, curves)]
        return labels.layers(pool)

    def _fusion_layers(self, stage: Stage, pool: Pool, earlier: Sequence[Network]) -> Layers:
        job, device = self.job, self.job.device
        most = min(
            self._visited * _FUSED_SHARE, _MOST_FUSED_VALUES[device.type] / self.kind.channels
        )
        if not job.paired:
            most /= 2  # it runs the branches twice
        pool = pool.thinned(max(int(most), 2 * _LEAST_POOL_PIXELS))
        denoiser = job.backbone.networks[self.kind.name] if job.backbone else earlier[-1]
        teacher = Denoiser(earlier[0]) if stage.takes_teacher else None
        ensemble = Ensemble(
            Denoiser(denoiser, job.config.get("readout")),
            "fusion",
            job.build(stage, self.kind.channels),
            teacher,
            clips=job.settings.white is not None,
        )
        if job.paired:
            return paired_layers(pool, ensemble, device)
        if teacher is not None:
            scale = label_pool(pool, teacher, device).scale
        else:
            scale = noise_scale(pool, job.settings.noise or job.settings.add_noise)
        return unpaired_layers(pool, ensemble, scale, device)
