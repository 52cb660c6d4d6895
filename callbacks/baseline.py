"""The frozen model beside the method: its logits on each batch, and what each of them costs."""

import time
from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from lttta.data.batch import Batch

# A method may have the frozen logits at hand. A pass is then made only to be timed, this seldom.
TIMED_EVERY = 16


class Baseline(Callback):
    """Comes before the callbacks that read it.

    Attributes:
        logits: The frozen model's on the latest batch, on the host.
        own_seconds: What it took of the latest batch's time.
        totals: Seconds and images, of the method's steps and then of the frozen model's passes.
        frozen_memory_mb: The peak after the frozen model's first batch, before the method's.
    """

    def __init__(self, peak_memory_mb: Callable[[torch.device], float]) -> None:
        self.peak_memory_mb = peak_memory_mb
        self.logits: Tensor | None = None
        self.own_seconds = self.clock = 0.0
        self.totals = torch.zeros(2, 2, dtype=torch.float64)
        self.frozen_memory_mb: float | None = None

    def on_test_batch_start(self, trainer: Trainer, pl_module: Any, batch: Batch, *_: Any) -> None:
        learner, self.logits, self.own_seconds = pl_module.learner, None, 0.0
        if len(batch.images) and (
            self.frozen_memory_mb is None or learner.steps % TIMED_EVERY == 1
        ):
            self._run(learner, batch)
            self.frozen_memory_mb = self.frozen_memory_mb or self.peak_memory_mb(
                batch.images.device
            )
        self.clock = time.perf_counter()

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        learner = pl_module.learner
        if len(outputs.cpu()):  # Which waits for the device.
            self._count(0, time.perf_counter() - self.clock, len(outputs), learner.steps == 1)
            if learner.frozen_logits is not None:
                self.logits = learner.frozen_logits.cpu()
            elif self.logits is None:
                self._run(learner, batch)

    @torch.no_grad()
    def _run(self, learner: Any, batch: Batch) -> None:
        start, frozen = time.perf_counter(), learner.frozen
        self.logits = frozen.alone(frozen.scaled(batch.images)).cpu()
        self.own_seconds = time.perf_counter() - start
        self._count(1, self.own_seconds, len(batch.images), self.frozen_memory_mb is None)

    def _count(self, row: int, seconds: float, images: int, warming_up: bool) -> None:
        weight = 1e-6 if warming_up else 1  # It counts only if there is no other.
        self.totals[row] += weight * torch.tensor([seconds, images])

    def state_dict(self) -> dict[str, Any]:
        return {"totals": self.totals, "frozen_memory_mb": self.frozen_memory_mb}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.totals, self.frozen_memory_mb = state_dict["totals"], state_dict["frozen_memory_mb"]
