"""Lightning's progress bar, with the domain and the running error."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm, TQDMProgressBar

from lttta.callbacks.metrics import DomainMetrics
from lttta.data import StreamData
from lttta.data.batch import Batch

REFRESHES = 1000


class Progress(TQDMProgressBar):
    def __init__(self, data: StreamData, metrics: DomainMetrics | None) -> None:
        super().__init__(refresh_rate=1 + data.batches // REFRESHES)
        self.segments, self.metrics = data.segments, metrics
        if data.follow:  # There is no end to progress towards, and the table shows each image.
            self.disable()

    def init_test_tqdm(self) -> Tqdm:
        return Tqdm(unit="batch", disable=self.is_disabled)  # On stderr, apart from the results.

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *rest: Any
    ) -> None:
        bar, names = self.test_progress_bar, {self.segments[i].name for i in batch.segments}
        bar.set_description(names.pop() if len(names) == 1 else "mixed", refresh=False)
        if self.metrics is not None and self.metrics.seen:
            bar.set_postfix_str(f"error {self.metrics.errors / self.metrics.seen:.1%}", False)
        super().on_test_batch_end(trainer, pl_module, outputs, batch, *rest)

    def on_exception(self, *_: Any) -> None:
        if self._test_progress_bar is not None:
            self._test_progress_bar.close()
