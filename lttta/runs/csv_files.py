"""The rows of a run's CSV files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lttta.callbacks.baseline import Baseline
from lttta.data import StreamData
from lttta.data.batch import Batch
from lttta.runs.growing_table import GrowingTable
from lttta.runs.layout import CHANGES, PREDICTIONS, SKIPPED


class Predictions(GrowingTable):
    def __init__(self, folder: Path, data: StreamData, names: Sequence[str], top_k: int) -> None:
        super().__init__(folder / PREDICTIONS, data)
        self.names, self.top_k = names, top_k
        ranks = ["", *(f"_{rank}" for rank in range(2, top_k + 1))]
        ranked = (f"{name}{rank}" for rank in ranks for name in ("label", "confidence"))
        timed = data.visits[0].pool.time(0) is not None
        self.columns = ("path", *ranked, *(("frame", "time") if timed else ()))

    def rows(self, outputs: Any, batch: Batch) -> Iterable[Sequence[str]]:
        # Stable, so that the first of equal classes wins, as in the scores.
        ranked = outputs.cpu().softmax(1).sort(dim=1, descending=True, stable=True)
        confidences, labels = (each[:, : self.top_k].tolist() for each in ranked)
        for row, path in enumerate(batch.paths):
            cells = [path]
            for label, confidence in zip(labels[row], confidences[row], strict=True):
                cells += [_name(label, self.names), f"{confidence:.6f}"]
            if batch.frames:
                cells += [str(batch.frames[row][0]), f"{batch.frames[row][1]:.3f}"]
            yield cells


class Changed(GrowingTable):
    """The images on which the method and the frozen model differ."""

    columns = ("path", "label", "frozen_label", "true_label", "domain", "severity")

    def __init__(
        self, folder: Path, data: StreamData, names: Sequence[str], baseline: Baseline
    ) -> None:
        super().__init__(folder / CHANGES, data)
        self.names, self.baseline = names, baseline

    def rows(self, outputs: Any, batch: Batch) -> Iterable[Sequence[str]]:
        if self.baseline.logits is None:
            return
        own, frozen = outputs.argmax(1).tolist(), self.baseline.logits.argmax(1).tolist()
        for row, labels in enumerate(zip(own, frozen, batch.labels.tolist(), strict=True)):
            if labels[0] != labels[1]:
                segment = self.data.segments[batch.segments[row]]
                names = (_name(label, self.names) if label >= 0 else "" for label in labels)
                yield batch.paths[row], *names, segment.name, str(segment.severity or "")


class Skipped(GrowingTable):
    columns = ("path", "reason")

    def __init__(self, folder: Path, data: StreamData) -> None:
        super().__init__(folder / SKIPPED, data)

    def rows(self, outputs: Any, batch: Batch) -> Iterable[Sequence[str]]:
        return batch.skipped


def _name(label: int, names: Sequence[str]) -> str:
    return names[label] if names else str(label)
