"""The CSV files that a run writes as it goes."""

import csv
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from lttta.data.batch import Batch
from lttta.errors import InputError
from lttta.files import as_text


class GrowingTable(Callback):
    """Appends rows. A resumed run first drops those written after its last save."""

    columns: tuple[str, ...]

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = self.count = 0

    def rows(self, outputs: Any, batch: Batch) -> Iterable[Sequence[str]]:
        raise NotImplementedError

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero and self.path.exists():
            os.truncate(self.path, self.size)

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        rows = [[as_text(cell) for cell in row] for row in self.rows(outputs, batch)]
        if rows and trainer.is_global_zero:
            with self.path.open(
                "a", newline="", encoding="utf-8", errors="backslashreplace"
            ) as file:
                csv.writer(file).writerows(rows if self.size else [self.columns, *rows])
                self.size = file.tell()
            self.count += len(rows)

    def state_dict(self) -> dict[str, Any]:
        if self.size:  # A state must never count rows that a power cut could still lose.
            with self.path.open("rb+") as file:
                os.fsync(file.fileno())
        return {"size": self.size, "count": self.count}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.size, self.count = state_dict["size"], state_dict["count"]
        if self.size > (self.path.stat().st_size if self.path.exists() else 0):
            raise InputError(
                f"{self.path} has lost rows since the run stopped. Restore it, or start a new run."
            )


class Predictions(GrowingTable):
    columns = ("path", "label", "confidence")

    def __init__(self, folder: Path, class_names: Sequence[str] | None) -> None:
        super().__init__(folder / "predictions.csv")
        self.class_names = class_names

    def rows(self, outputs: Any, batch: Batch) -> Iterable[Sequence[str]]:
        confidences, labels = outputs.softmax(1).max(1)
        for path, label, confidence in zip(
            batch.paths, labels.tolist(), confidences.tolist(), strict=True
        ):
            name = self.class_names[label] if self.class_names else str(label)
            yield path, name, f"{confidence:.6f}"


class Skipped(GrowingTable):
    columns = ("path", "reason")

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "skipped.csv")

    def rows(self, outputs: Any, batch: Batch) -> Iterable[Sequence[str]]:
        return batch.skipped
