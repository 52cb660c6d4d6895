"""Where the method and the frozen model differ: along the stream, and image by image."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from lttta.callbacks.baseline import Baseline
from lttta.data.batch import Batch, Segment

MOST_STRETCHES = 256


class Changes(Callback):
    """Counts changed predictions in stretches, which double in length as the stream grows.

    Attributes:
        stretches: For each, its images, its changes, and the method's and frozen model's errors.
        ends: The number and the path of the first changed image, and of the last.
    """

    def __init__(self, baseline: Baseline) -> None:
        self.baseline, self.length, self.seen = baseline, 1, 0
        self.stretches = torch.zeros(MOST_STRETCHES, 4, dtype=torch.float64)
        self.ends: list[tuple[int, str]] = []

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        if self.baseline.logits is None:
            return
        own, frozen = outputs.cpu().argmax(1), self.baseline.logits.argmax(1)
        labels, numbers = batch.labels.cpu(), self.seen + torch.arange(len(own))
        counts = [torch.ones(len(own)), own != frozen, own != labels, frozen != labels]
        self.seen += len(own)
        while self.seen > self.length * MOST_STRETCHES:
            merged = self.stretches.view(-1, 2, 4).sum(1)
            self.stretches, self.length = torch.cat([merged, 0 * merged]), 2 * self.length
        self.stretches.index_add_(0, numbers // self.length, torch.stack(counts, 1).double())
        if rows := counts[1].nonzero()[:, 0].tolist():
            first, last = ((int(numbers[row]) + 1, batch.paths[row]) for row in (rows[0], rows[-1]))
            self.ends = [self.ends[0] if self.ends else first, last]

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("length", "seen", "stretches", "ends")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class PairedErrors(Callback):
    """Keeps both models' errors on a labelled stream.

    Attributes:
        errors: The method's and the frozen model's, by segment and stored order. NaN until seen.
        starts: Where each segment begins in `errors`.
        classes: For each class, its count, and the method's and the frozen model's errors.
    """

    def __init__(self, baseline: Baseline, segments: Sequence[Segment]) -> None:
        self.baseline = baseline
        self.starts = torch.tensor([0, *(segment.samples for segment in segments)]).cumsum(0)
        self.errors = torch.full((int(self.starts[-1]), 2), torch.nan, dtype=torch.float16)
        self.classes: Tensor = torch.zeros(())

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        if self.baseline.logits is None:
            return
        labels, both = batch.labels.cpu(), (outputs.cpu(), self.baseline.logits)
        wrong = torch.stack([logits.argmax(1) != labels for logits in both], 1)
        self.errors[self.starts[batch.segments] + torch.tensor(batch.positions)] = wrong.half()
        counts = torch.cat([torch.ones(len(labels), 1), wrong], 1).double()
        self.classes = self.classes + counts.new_zeros(outputs.shape[1], 3).index_add(
            0, labels, counts
        )

    def state_dict(self) -> dict[str, Any]:
        return {"errors": self.errors, "classes": self.classes}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
