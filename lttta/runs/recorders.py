"""The callbacks that score a run and write its tables, and are saved with it."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

from lttta.callbacks.backlog import Backlog
from lttta.callbacks.baseline import Baseline
from lttta.callbacks.comparison import Changes, PairedErrors
from lttta.callbacks.metrics import DomainMetrics
from lttta.data import StreamData
from lttta.errors import InputError
from lttta.module import Adaptation
from lttta.runs import comparing
from lttta.runs.collecting import peak_memory_mb
from lttta.runs.csv_files import Changed, Predictions, Skipped
from lttta.runs.growing_table import GrowingTable


class Recorders:
    """`saved` holds their states from an earlier part of the run."""

    def __init__(
        self,
        folder: Path,
        module: Adaptation,
        data: StreamData,
        config: dict[str, Any],
        saved: list[dict[str, Any]] | None,
    ) -> None:
        classes, task = module.source.count_classes(data.image_size), module.task
        named = module.source.class_names or data.catalog.label_names
        self.data, self.names = data, list(named or map(str, range(classes)))
        self.baseline = Baseline(peak_memory_mb) if config["baseline"] else None
        self.backlog = Backlog(task, self.baseline, live=bool(data.follow))
        top_k = config.get("top_k", 1)
        if top_k != 1 and task.labels != "class":
            raise InputError(f"--top_k is for classification, not {task.name}. Leave it out.")
        if not 1 <= top_k <= classes:
            raise InputError(f"--top_k is {top_k}. Give 1 to {classes}, the model's classes.")
        self.metrics = self.predictions = None
        if module.labelled:
            self.metrics = DomainMetrics(data.segments, task, self.names, bool(self.baseline))
        else:
            self.predictions = Predictions(folder, data, task, self.names, top_k)
        self.skipped = Skipped(folder, data)
        self.stateful: list[Any] = [self.metrics or self.predictions, self.skipped]
        self.changes = self.paired = None
        # A run that an earlier release began has no comparison to go on with.
        if self.baseline is not None and (saved is None or len(saved) > len(self.stateful)):
            self.changes = Changes(task)
            self.stateful += [self.baseline, self.changes]
            if module.labelled:
                self.paired = PairedErrors(task, data.segments, classes)
                self.stateful += [self.paired]
            if data.benchmark is None:
                self.stateful += [Changed(folder, data, task, self.names)]
        for callback, state in zip(self.stateful, saved or (), strict=False):
            callback.load_state_dict(state)
        self.backlog.recorders = [each for each in self.stateful if each is not self.baseline]
        self.tables = [each for each in self.stateful if isinstance(each, GrowingTable)]

    @property
    def callbacks(self) -> list[Callback]:
        rest = self.backlog.recorders
        return [self.baseline, self.backlog, *rest] if self.baseline else [self.backlog, *rest]

    def states(self) -> list[dict[str, Any]]:
        return [callback.state_dict() for callback in self.stateful]

    def comparison(self, complete: bool) -> dict[str, Any] | None:
        if self.baseline is None or self.changes is None or not self.changes.seen:
            return None
        compared = comparing.compare(self.baseline, self.changes, self.paired is not None)
        if self.paired is not None and complete:
            compared["verdict"] = comparing.verdict(self.paired, self.data, self.names)
        return compared
