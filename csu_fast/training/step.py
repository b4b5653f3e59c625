"""One training step. All that changes is in tensors, so a CUDA graph can replay it."""

import operator
from collections.abc import Callable

import torch
from torch import nn

from csu_fast import team
from csu_fast.inference.devices import training_dtype
from csu_fast.methods.base import Batch
from csu_fast.noise.models import NoiseModel
from csu_fast.ops.philox import derived_seed
from csu_fast.training.feed import Feed
from csu_fast.training.optimiser import Optimiser
from csu_fast.training.recipes import Stage
from csu_fast.training.settings import Settings

_STEPS_BEFORE_CAPTURE = 3  # for cuDNN, Triton and the allocator to settle
_WARM_UP_STEPS = 20
_DECAY_SHARE = 0.7


def usual_rate(number: int, progress: float) -> float:
    """The share of the peak learning rate at step `number`: a quick rise, then a long fall."""
    return min(number / _WARM_UP_STEPS, 1) * min((1 - progress) / _DECAY_SHARE, 1)


class Step:
    """With `fresh_noise`, a paired method makes its pairs anew at each step, from clean tiles."""

    def __init__(
        self,
        stage: Stage,
        settings: Settings,
        network: nn.Module,
        feed: Feed,
        first_patch: int = 0,
        fresh_noise: NoiseModel | None = None,
    ) -> None:
        self.stage, self.network, self.feed = stage, network, feed
        self.fresh_noise, self.device = fresh_noise, feed.tiles.device
        self.dtype = training_dtype(self.device, settings.precision)
        self.optimiser = Optimiser(
            network,
            settings.optimiser,
            stage.learning_rate,
            settings.weight_decay,
            self.dtype == torch.float16,
        )
        self.seed = torch.tensor(
            [settings.seed, first_patch + team.rank() * stage.batch], device=self.device
        )
        self.progress, self.rate, self.loss_sum = (
            torch.zeros((), device=self.device) for _ in range(3)
        )
        # It holds no reference to the step. In a cycle, the collector could destroy its graph
        # during a later capture, which fails that capture.
        self._run = _Graphed(self.device) if self.device.type == "cuda" else operator.call

    def __call__(self, progress: float, rate: float) -> None:
        self.progress.fill_(progress)
        self.rate.fill_(rate)
        self._run(self.on_device)

    def close(self) -> None:
        """NCCL waits for ever, at exit, for a graph that holds one of its collectives."""
        if isinstance(self._run, _Graphed):
            self._run.graph.reset()

    def on_device(self) -> None:
        stage = self.stage
        count = stage.batch + stage.method.donors
        patch = min(stage.patch, self.feed.tiles.shape[-1])
        layers = self.feed.patches(count, patch, self.seed, not stage.method.has_direction)
        if self.fresh_noise is not None:
            clean = layers["target"] = layers["noisy"]
            layers["noisy"] = self.fresh_noise.add_to(clean, derived_seed(self.seed, 4))
            if stage.method.noisy_target:
                layers["target"] = self.fresh_noise.add_to(clean, derived_seed(self.seed, 8))
        batch = Batch(**layers, seed=derived_seed(self.seed, 2), progress=self.progress)
        mixed = self.dtype != torch.float32
        with torch.autocast(
            "cuda" if self.feed.tiles.is_cuda else "cpu",
            self.dtype if mixed else None,
            mixed,
            cache_enabled=False,
        ):
            loss = stage.loss(self.network, batch)
        # By its real pixels, so that the mean over processes is the loss of all their patches.
        self.optimiser.step(loss * batch.mask[: stage.batch].mean(), self.rate)
        self.loss_sum.add_(loss.detach())
        self.seed[1:].add_(stage.batch * team.size())


class _Graphed:
    """Runs a function a few times on a side stream, then captures it and replays that."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._calls = device, 0
        self._stream, self.graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def __call__(self, function: Callable[[], None]) -> None:
        with torch.cuda.device(self._device):
            if self._calls < _STEPS_BEFORE_CAPTURE:
                self._stream.wait_stream(torch.cuda.current_stream())
                with torch.cuda.stream(self._stream):
                    function()
                torch.cuda.current_stream().wait_stream(self._stream)
            else:
                if self._calls == _STEPS_BEFORE_CAPTURE:
                    # The caller's other threads may be using CUDA.
                    with torch.cuda.graph(
                        self.graph, stream=self._stream, capture_error_mode="thread_local"
                    ):
                        function()
                self.graph.replay()
        self._calls += 1
