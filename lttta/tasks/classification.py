"""One class an image. The other tasks change what differs for them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor
from torchmetrics import Metric

from lttta.core.task import Task
from lttta.data.batch import Batch


class Piece(NamedTuple):
    """Some of a batch's images, on the host, with their logits laid over their labels.

    Attributes:
        rows: Their places in the batch.
        labels: One for each decision, or -1 where there is none.
        frozen: The frozen model's logits, if the run is compared with it.
    """

    rows: list[int]
    labels: Tensor
    logits: Tensor
    frozen: Tensor | None


class Classification(Task):
    def pieces(self, batch: Batch, logits: Tensor, frozen: Tensor | None) -> Iterator[Piece]:
        yield Piece(list(range(len(logits))), batch.labels, logits, frozen)

    def metric(self, classes: int) -> Metric | None:
        """Its own scores, beside the error, NLL, Brier score and calibration of its decisions."""
        return None

    def scores(self, metric: Metric, names: Sequence[str]) -> dict[str, Any]:
        """Numbers, of which the first is the main one, and tables by class."""
        raise NotImplementedError

    def classes_of(self, labels: Tensor) -> Tensor:
        """The class that each decision counts for."""
        return labels

    def columns(self, names: Sequence[str], top_k: int) -> list[str]:
        """Of predictions.csv, after the path."""
        ranks = ["", *(f"_{rank}" for rank in range(2, top_k + 1))]
        return [f"{name}{rank}" for rank in ranks for name in ("label", "confidence")]

    def cells(
        self, piece: Piece, names: Sequence[str], top_k: int, files: "Files"
    ) -> list[list[str]]:
        # Stable, so that the first of equal classes wins, as in the scores.
        ranked = piece.logits.softmax(1).sort(dim=1, descending=True, stable=True)
        return [
            [cell for p, label in zip(*row, strict=True) for cell in (names[label], f"{p:.6f}")]
            for row in zip(*(each[:, :top_k].tolist() for each in ranked), strict=True)
        ]

    def change(
        self, own: Tensor, frozen: Tensor, labels: Tensor, names: Sequence[str]
    ) -> list[str]:
        """In words: what one image was taken for, now and by the frozen model, and what it is."""
        return [names[int(each)] if each >= 0 else "" for each in (own, frozen, labels)]


class Files(NamedTuple):
    """A run's folder, and for each image of a batch a path under it that is its alone."""

    folder: Path
    stems: Sequence[str]
