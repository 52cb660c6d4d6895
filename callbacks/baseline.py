"""The frozen model beside the method: its logits on each batch, and what each of them costs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from lttta.callbacks.stopwatch import Stopwatch
from lttta.data.batch import Batch

# A method may have the frozen logits at hand. A pass is then made only to be timed, this seldom.
TIMED_EVERY = 16


class Lap(NamedTuple):
    """One timed batch, of the frozen model or else the method."""

    clock: Stopwatch
    images: int
    frozen: bool
    warming_up: bool


class Baseline(Callback):
    """Comes before the callbacks that read it.

    Attributes:
        logits: The frozen model's on the latest batch.
        own_seconds: What its passes have taken, as far as the clocks have been read.
        totals: Seconds and images, of the method's steps and then of the frozen model's passes.
        frozen_memory_mb: The peak after the frozen model's first batch, before the method's.
    """

    def __init__(self, peak_memory_mb: Callable[[torch.device], float]) -> None:
        self.peak_memory_mb = peak_memory_mb
        self.logits: Tensor | None = None
        self.own_seconds = 0.0
        self.totals = torch.zeros(2, 2, dtype=torch.float64)
        self.frozen_memory_mb: float | None = None
        self._unread: list[Lap] = []

    def on_test_batch_start(self, trainer: Trainer, pl_module: Any, batch: Batch, *_: Any) -> None:
        learner, self.logits = pl_module.learner, None
        device = learner.network.device
        if len(batch.images) and (
            self.frozen_memory_mb is None or learner.steps % TIMED_EVERY == 1
        ):
            self._run(learner, batch)
            self.frozen_memory_mb = self.frozen_memory_mb or self.peak_memory_mb(device)
        self._step = Stopwatch(device)

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        learner = pl_module.learner
        if len(outputs):
            self._unread += [Lap(self._step.stop(), len(outputs), False, learner.steps == 1)]
            if learner.frozen_logits is not None:
                self.logits = learner.frozen_logits.detach()
            elif self.logits is None:
                self._run(learner, batch)

    @torch.no_grad()
    def _run(self, learner: Any, batch: Batch) -> None:
        clock, frozen = Stopwatch(learner.network.device), learner.frozen
        self.logits = frozen.alone(frozen.scaled(batch.images))
        self._unread += [Lap(clock.stop(), len(batch.images), True, self.frozen_memory_mb is None)]

    def read_clocks(self) -> None:
        for clock, images, frozen, warming_up in self._unread:
            seconds = clock.seconds()
            weight = 1e-6 if warming_up else 1  # It counts only if there is no other.
            self.totals[int(frozen)] += weight * torch.tensor([seconds, images])
            self.own_seconds += seconds if frozen else 0
        self._unread = []

    def state_dict(self) -> dict[str, Any]:
        return {"totals": self.totals, "frozen_memory_mb": self.frozen_memory_mb}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.totals, self.frozen_memory_mb = state_dict["totals"], state_dict["frozen_memory_mb"]
