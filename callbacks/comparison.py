"""Where the method and the frozen model differ: along the stream, and image by image."""

from collections.abc import Sequence
from typing import Any

import torch

from lttta.callbacks.backlog import Recorder, Result
from lttta.callbacks.decisions import chosen, error_of
from lttta.core.task import per_image
from lttta.data.batch import Segment
from lttta.tasks import Classification

MOST_STRETCHES = 256


class Changes(Recorder):
    """Counts changed predictions in stretches, which double in length as the stream grows.

    Attributes:
        stretches: For each, its images, its changes, and the method's and frozen model's errors.
            An image with several decisions counts by their share.
        ends: The number and the path of the first changed image, and of the last.
    """

    def __init__(self, task: Classification) -> None:
        self.task, self.length, self.seen = task, 1, 0
        self.stretches = torch.zeros(MOST_STRETCHES, 4, dtype=torch.float64)
        self.ends: list[tuple[int, str]] = []

    def record(self, result: Result) -> None:
        images, batch = len(result.logits), result.batch
        if not images:
            return
        parts = []
        for _rows, labels, logits, frozen in result.pieces:
            assert frozen is not None
            changed = per_image(chosen(logits) != chosen(frozen))
            parts += [
                [
                    torch.ones(len(labels)),
                    changed,
                    error_of(logits, labels),
                    error_of(frozen, labels),
                ]
            ]
        counts = [torch.cat(each) for each in zip(*parts, strict=True)]
        numbers = self.seen + torch.arange(images)
        self.seen += images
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


class PairedErrors(Recorder):
    """Keeps both models' errors on a labelled stream.

    Attributes:
        errors: The method's and the frozen model's, by segment and stored order. NaN until seen.
        starts: Where each segment begins in `errors`.
        classes: For each class, its count, and the method's and the frozen model's errors.
    """

    def __init__(self, task: Classification, segments: Sequence[Segment], classes: int) -> None:
        self.task = task
        self.starts = torch.tensor([0, *(segment.samples for segment in segments)]).cumsum(0)
        self.errors = torch.full((int(self.starts[-1]), 2), torch.nan, dtype=torch.float32)
        self.classes = torch.zeros(classes, 3, dtype=torch.float64)

    def record(self, result: Result) -> None:
        batch = result.batch
        places = self.starts[batch.segments] + torch.tensor(batch.positions, dtype=torch.long)
        for rows, labels, logits, frozen in result.pieces:
            assert frozen is not None
            both, known = (logits, frozen), labels >= 0
            self.errors[places[rows]] = torch.stack([error_of(each, labels) for each in both], 1)
            classes = self.task.classes_of(labels)
            for column, mask in enumerate([known, *(known & (chosen(z) != labels) for z in both)]):
                self.classes[:, column] += classes[mask].bincount(minlength=len(self.classes))

    def state_dict(self) -> dict[str, Any]:
        return {"errors": self.errors, "classes": self.classes}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)
