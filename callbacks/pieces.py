"""Each batch's logits, laid over its labels once for all the callbacks that score or write them."""

from typing import Any

from lightning.pytorch import Callback, Trainer
from torch import Tensor

from lttta.callbacks.baseline import Baseline
from lttta.data.batch import Batch
from lttta.tasks import Classification, Piece


class Pieces(Callback):
    def __init__(self, task: Classification, baseline: Baseline | None) -> None:
        self.task, self.baseline = task, baseline
        self.latest: list[Piece] = []

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        frozen = self.baseline.logits if self.baseline else None
        self.latest = list(self.task.pieces(batch, outputs, frozen)) if len(outputs) else []


def chosen(logits: Tensor) -> Tensor:
    """Each decision's class. On large maps this is far quicker than `argmax`."""
    return logits.max(1).indices


def error_of(logits: Tensor, labels: Tensor) -> Tensor:
    """For each image, the share of its labelled decisions that are wrong."""
    known = (labels >= 0).reshape(len(labels), -1)
    return ((chosen(logits) != labels).reshape_as(known) & known).sum(1) / known.sum(1).clamp(min=1)
