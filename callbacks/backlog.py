"""Bringing the batches' results to the host, several at a time, to be scored and written."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from lttta.callbacks.baseline import Baseline
from lttta.core.transfers import HOST, download
from lttta.data.batch import Batch
from lttta.tasks import Classification, Piece

# A GPU keeps the results of this many batches, or this many bytes of logits, until they are read.
MOST_BATCHES, MOST_BYTES = 16, 2**26


@dataclass
class Result:
    """One batch's, on the host.

    Attributes:
        batch: Without its images.
        pieces: The logits, laid over the labels.
        values: The numbers for its curves, to which a recorder may add.
        status: What the method was doing, in words.
    """

    batch: Batch
    logits: Tensor
    pieces: list[Piece]
    values: dict[str, float]
    status: str | None


class Recorder(Callback):
    """Is given every batch's result, in order, and on a GPU a few batches late."""

    def record(self, result: Result) -> None:
        raise NotImplementedError


class Backlog(Callback):
    """Comes after the baseline. Whoever saves the recorders calls `deliver` first.

    Args:
        live: Whether someone waits for each result.
    """

    def __init__(self, task: Classification, baseline: Baseline | None, live: bool) -> None:
        self.task, self.baseline, self.live = task, baseline, live
        self.recorders: list[Recorder] = []
        self.waiting: list[tuple[Batch, str | None, tuple]] = []

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        learner, frozen = pl_module.learner, self.baseline.logits if self.baseline else None
        # A copy of each signal, which a part might go on to change in place.
        signals = {k: v.clone() if isinstance(v, Tensor) else v for k, v in learner.signals.items()}
        there = outputs, frozen, signals, learner.readings()
        self.waiting += [(replace(batch, images=torch.empty(0)), learner.status(), there)]
        full = len(self.waiting) >= min(MOST_BATCHES, MOST_BYTES / max(1, outputs.nbytes))
        if full or self.live or outputs.device == HOST:
            self.deliver(learner)

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self.deliver(pl_module.learner)

    def deliver(self, learner: Any) -> None:
        waiting, self.waiting = self.waiting, []
        arrived = download([there for _, _, there in waiting])
        if self.baseline is not None:
            self.baseline.read_clocks()
        for (batch, status, _), here in zip(waiting, arrived, strict=True):
            (logits, frozen, signals, readings), pieces, values = here, [], {}
            if len(logits):
                pieces = list(self.task.pieces(batch, logits, frozen))
                values = {f"method/{name}": float(value) for name, value in signals.items()}
                values |= {f"health/{name}": v for name, v in learner.signs(readings).items()}
            result = Result(batch, logits, pieces, values, status)
            for recorder in self.recorders:
                recorder.record(result)
