"""Callbacks that run alike under a Trainer and from plain Python."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from lttta.core.learner import Learner


class StepCallback(Callback):
    """A part of a method. Subclasses see the learner, and never labels or domain names."""

    def attach(self, learner: Learner) -> None:
        """Called once, before the stream."""

    def before_step(self, learner: Learner, new_domain: bool) -> None:
        """Called before each batch."""

    def after_step(self, learner: Learner) -> None:
        """Called after each batch."""

    def on_reset(self, learner: Learner) -> None:
        """Called on a full reset, to forget the stream."""

    def on_test_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, *_: Any) -> None:
        self.before_step(pl_module.learner_for(batch), getattr(batch, "new_domain", False))

    def on_test_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        if len(outputs):
            with torch.inference_mode(False), torch.no_grad():
                self.after_step(pl_module.learner)

    on_predict_batch_start = on_test_batch_start  # type: ignore[assignment]
    on_predict_batch_end = on_test_batch_end  # type: ignore[assignment]
