"""A progress bar with the domain and the running error."""

from typing import Any

from lightning.pytorch import Callback, Trainer
from tqdm import tqdm

from lttta.callbacks.metrics import DomainMetrics
from lttta.data import StreamData
from lttta.data.batch import Batch


class Progress(Callback):
    def __init__(self, data: StreamData, metrics: DomainMetrics | None, shown: bool) -> None:
        self.data, self.metrics, self.shown = data, metrics, shown
        self.bar: tqdm | None = None

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        if self.bar is None:
            hidden = not (self.shown and trainer.is_global_zero)
            self.bar = tqdm(
                total=self.data.batches,
                initial=batch.index,
                unit="batch",
                mininterval=1,
                disable=hidden,
            )
        names = {self.data.segments[segment].name for segment in batch.segments}
        self.bar.set_description(names.pop() if len(names) == 1 else "mixed", refresh=False)
        if self.metrics is not None and self.metrics.seen:
            error = self.metrics.errors / self.metrics.seen
            self.bar.set_postfix_str(f"error {error:.1%}", refresh=False)
        self.bar.update()

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
