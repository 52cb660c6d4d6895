"""Keeping a run's folder current: its config, results and saved state."""

import time
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback, Trainer

from lttta.core.learner import Learner
from lttta.data import StreamData
from lttta.data.batch import Batch
from lttta.errors import InputError, printable
from lttta.files import atomic
from lttta.module import Adaptation
from lttta.runs import results, state
from lttta.runs.collecting import collect_results
from lttta.runs.curves import Curves
from lttta.runs.layout import CONFIG
from lttta.runs.overlays import Overlays
from lttta.runs.progress import Progress
from lttta.runs.recorders import Recorders
from lttta.runs.stopping import StopRequest


class RunRecord(Callback):
    """Saves at each domain's end, at intervals and on a signal. Only the first process writes.

    Args:
        config: What repeats the run.
        protocol: What is known of the protocol before the learner is built.
        saved: The state of this run that it resumes from.
        initial: Another run's state, for the learner to start from.
    """

    def __init__(
        self,
        folder: Path,
        module: Adaptation,
        data: StreamData,
        config: dict[str, Any],
        protocol: dict[str, Any],
        saved: dict[str, Any] | None,
        initial: dict[str, Any] | None,
    ) -> None:
        self.folder, self.data, self.config, self.protocol = folder, data, config, protocol
        self.saved, self.initial = saved, initial
        self.position = self.saved_position = data.start = saved["position"] if saved else 0
        self.images = saved["images"] if saved else 0
        self.seconds = saved["results"]["cost"]["seconds"] if saved else 0.0
        self.class_names = list(module.source.class_names or ())
        self.recorders = Recorders(
            folder, module, data, config, saved["recorders"] if saved else None
        )
        self.curves = Curves(folder, self.recorders.metrics, self.position)
        self.recorders.backlog.recorders.append(self.curves)
        self.progress = Progress(data, self.recorders.metrics)
        if config["log_images"] and not module.task.dense:
            raise InputError(
                "--log_images shows masks. Use `lttta report --gallery` for this task."
            )
        self.overlays = [Overlays(self.curves)] if config["log_images"] else []
        self.arrivals = data.watch(folder) if data.follow else None
        if not config["trainer"].get("enable_progress_bar", True):
            self.progress.disable()
        self.stop = StopRequest()
        self.notes = [module.source.weights_note] if module.source.weights_note else []
        self.results: dict[str, Any] | None = None

    @property
    def callbacks(self) -> list[Callback]:
        return [*self.recorders.callbacks, *self.overlays, self.progress, self]

    def _restore(self, learner: Learner) -> None:
        if self.saved is not None:
            state.restore(learner, self.saved)
        elif self.initial is not None:
            state.restore(learner, self.initial)
            learner.events.clear()
            learner.health.forget()
            learner.network.passes.clear()
        self.saved = self.initial = None

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._restore(pl_module.learner)
        self.stop.listen()
        self.clock = self.last_save = time.perf_counter()
        if trainer.is_global_zero:
            self.notes += pl_module.learner.notes
            for note in pl_module.learner.notes:
                print(f"Note: {printable(note)}", flush=True)
            with atomic(self.folder / CONFIG) as path:
                path.write_text(yaml.safe_dump(self.config, sort_keys=False), encoding="utf-8")
            self._publish(self._summarize(pl_module.learner))
        if self.arrivals is not None and (table := self.recorders.predictions):
            self.arrivals.recall(table.paths(), self.recorders.skipped.paths())
            self.images = table.count
            self._save(pl_module.learner)  # So that even the first rows outlast a kill.

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        learner = pl_module.learner
        self.position = batch.index + 1
        self.images += len(outputs)
        baseline, last = self.recorders.baseline, self._complete
        stop = self.stop.agreed(learner, bool(batch.finished))
        late = time.perf_counter() - self.last_save >= self.config["save_every"]
        due = stop or last or batch.finished or late and self.position > self.saved_position
        if due:
            self.recorders.backlog.deliver(learner)
        if len(outputs) or not self.data.follow:  # Not the wait for a followed folder's next image.
            self.seconds += time.perf_counter() - self.clock
        if baseline is not None:
            self.seconds, baseline.own_seconds = self.seconds - baseline.own_seconds, 0.0
        if last and not self.images:
            raise InputError(
                f"None of the images could be read. See {self.recorders.skipped.path}."
            )
        if last and len(outputs):
            learner.health.conclude(batch.images, outputs, learner.steps)
        if due and trainer.is_global_zero:
            self._save(learner)
        self.clock = time.perf_counter()
        if stop and not last:
            trainer.strategy.barrier()
            raise SystemExit(128 + stop)

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        # Lightning's own limits can end the loop before the stream.
        if self.results is not None and self.results["images"] < self.images:
            self._save(pl_module.learner)

    def close(self) -> None:
        self.stop.release()
        if self.results is not None:
            self.curves.close()

    @property
    def _complete(self) -> bool:
        return self.position == self.data.batches and not self.data.follow

    def _summarize(self, learner: Learner) -> dict[str, Any]:
        return collect_results(
            learner,
            self.protocol,
            self.recorders.metrics,
            complete=self._complete,
            images=self.images,
            skipped=self.recorders.skipped.count,
            seconds=self.seconds,
            notes=self.notes,
            comparison=self.recorders.comparison(self._complete),
        )

    def _publish(self, summary: dict[str, Any]) -> None:
        results.write(summary, self.folder)
        self.results = summary

    def _save(self, learner: Learner) -> None:
        summary = self._summarize(learner)
        if summary["complete"]:
            self.curves.log_summary(summary, self.position - 1)
            for table in self.recorders.tables:
                table.finish()
        self.curves.flush()
        run = {
            "position": self.position,
            "images": self.images,
            "class_names": self.class_names,
            "recorders": self.recorders.states(),
            "results": summary,
        }
        # The state goes first: it holds the results too, should the run die between the two.
        state.write(state.capture(learner) | run, self.folder)
        self._publish(summary)
        for table in self.recorders.tables if summary["complete"] else ():
            table.drop_journal()
        self.last_save, self.saved_position = time.perf_counter(), self.position
