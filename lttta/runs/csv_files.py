"""The rows of a run's CSV files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from lttta.callbacks.backlog import Result
from lttta.callbacks.decisions import chosen
from lttta.core.task import per_image
from lttta.data import StreamData
from lttta.data.batch import Batch
from lttta.data.listing import SUFFIXES
from lttta.runs.growing_table import GrowingTable
from lttta.runs.layout import CHANGES, PREDICTIONS, SKIPPED
from lttta.tasks.classification import Classification, Files


class Predictions(GrowingTable):
    def __init__(
        self, folder: Path, data: StreamData, task: Classification, names: Sequence[str], top_k: int
    ) -> None:
        super().__init__(folder / PREDICTIONS, data)
        self.task, self.names, self.top_k = task, names, top_k
        timed = ("frame", "time") if data.visits[0].pool.time(0) is not None else ()
        self.columns = ("path", *task.columns(names, top_k), *timed)

    def rows(self, result: Result) -> Iterable[Sequence[str]]:
        task, batch = self.task, result.batch
        stems = [self._stem(batch, row) for row in range(len(result.logits) * task.dense)]
        for piece in result.pieces:
            cells = task.cells(piece, self.names, self.top_k, Files(self.path.parent, stems))
            for row, own in zip(piece.rows, cells, strict=True):
                frame = (
                    (str(batch.frames[row][0]), f"{batch.frames[row][1]:.3f}")
                    if batch.frames
                    else ()
                )
                yield batch.paths[row], *own, *frame

    def _stem(self, batch: Batch, row: int) -> str:
        """A name for the image's own files: no other image's, and within the run's folder."""
        path, root, segments = Path(batch.paths[row]), Path(self.data.root), self.data.segments
        if batch.frames:
            stem = f"{root.stem}_{batch.frames[row][0]:06}"
        else:
            file = (root.parent if root.is_file() else root) / path
            others = {
                file.with_suffix(each) for suffix in SUFFIXES for each in (suffix, suffix.upper())
            }
            alone = not any(each.exists() and not each.samefile(file) for each in others - {file})
            parts = (path.with_suffix("") if alone else path).parts
            stem = "/".join("_" if part in ("..", "/") else part for part in parts)
        segment = batch.segments[row]
        return (
            f"{segment + 1}_{quote(segments[segment].name, '')}/{stem}"
            if len(segments) > 1
            else stem
        )


class Changed(GrowingTable):
    """The images on which the method and the frozen model differ."""

    columns = ("path", "label", "frozen_label", "true_label", "domain", "severity")

    def __init__(
        self, folder: Path, data: StreamData, task: Classification, names: Sequence[str]
    ) -> None:
        super().__init__(folder / CHANGES, data)
        self.task, self.names = task, names

    def rows(self, result: Result) -> Iterable[Sequence[str]]:
        batch = result.batch
        for rows, labels, logits, frozen in result.pieces:
            assert frozen is not None
            own, other = chosen(logits), chosen(frozen)
            for at in per_image(own != other).nonzero()[:, 0].tolist():
                segment = self.data.segments[batch.segments[rows[at]]]
                words = self.task.change(own[at], other[at], labels[at], self.names)
                yield batch.paths[rows[at]], *words, segment.name, str(segment.severity or "")


class Skipped(GrowingTable):
    columns = ("path", "reason")

    def __init__(self, folder: Path, data: StreamData) -> None:
        super().__init__(folder / SKIPPED, data)

    def rows(self, result: Result) -> Iterable[Sequence[str]]:
        return result.batch.skipped
