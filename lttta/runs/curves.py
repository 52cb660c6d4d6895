"""TensorBoard's curves, with one step for each batch of the stream."""

import math
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from lttta.callbacks.backlog import Recorder, Result
from lttta.callbacks.metrics import DomainMetrics
from lttta.runs.results import SCORES, TASK_SCORES


class Curves(Recorder):
    """Logs to the run's folder, and to the trainer's own loggers too."""

    def __init__(self, folder: Path, metrics: DomainMetrics | None, start: int) -> None:
        self.metrics, self.status = metrics, ""
        # Event files are read in the order of the whole second in their names.
        latest = max((path.stat().st_mtime for path in folder.glob("events.out.*")), default=0)
        if int(latest) == int(time.time()):
            time.sleep(1 - time.time() % 1)
        # Purging hides the steps that a killed run logged after its last save.
        self.logger = TensorBoardLogger(
            folder, name="", version="", default_hp_metric=False, purge_step=start
        )

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.loggers = [self.logger, *trainer.loggers]

    def record(self, result: Result) -> None:
        batch, logits, metrics = result.batch, result.logits, self.metrics
        if not (len(logits) or batch.finished):
            return
        # A signal is NaN in a step that has none.
        values = {name: value for name, value in result.values.items() if not math.isnan(value)}
        if len(logits):
            values["batch/confidence"] = float(logits.softmax(1).amax(1).mean())
        for segment in batch.finished:
            if metrics is not None and (domain := metrics.domains.get(segment)):
                for score in (*SCORES, *(key for key in TASK_SCORES if key in domain)):
                    values[f"domain/{score}"] = domain[score]
                    values[f"domain_{score}/{domain['name']}"] = domain[score]
        # Counts within the words change with every batch, and are no news.
        if (status := result.status) and status.partition(" (")[0] != self.status:
            self.status = status.partition(" (")[0]
            self.logger.experiment.add_text("status", status, batch.index)
        for logger in self.loggers:
            logger.log_metrics(values, step=batch.index)

    def flush(self) -> None:
        self.logger.experiment.flush()

    def log_summary(self, results: dict[str, Any], step: int) -> None:
        protocol = results["protocol"]
        # TensorBoard shows the first few by name, so these sort before the rest.
        hparams = {
            "batch_size": protocol["data"]["batch_size"],
            "benchmark": protocol["data"]["benchmark"],
            "method": protocol["method"],
            "model": protocol["source"],
            **{key: protocol[key] for key in ("precision", "seed", "settings")},
            "stream": protocol["data"],
        }
        means = {f"mean/{name}": mean for name, mean in results["mean"].items() if mean is not None}
        speed = {"speed/images_per_second": results["cost"]["images_per_second"]}
        self.logger.log_hyperparams(hparams, means | speed, step=step)

    def close(self) -> None:
        self.logger.experiment.close()
