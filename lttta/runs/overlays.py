"""Masks over their images, for TensorBoard."""

from typing import Any

import torch
from lightning.pytorch import Callback, Trainer

from lttta.data.batch import Batch
from lttta.runs.curves import Curves
from lttta.tasks.segmentation import overlay

EVERY = 10  # Batches.


class Overlays(Callback):
    """A batch's first image, then the frozen model's classes on it, then the method's."""

    def __init__(self, curves: Curves) -> None:
        self.curves = curves

    @torch.no_grad()
    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        if len(outputs) and (batch.new_domain or batch.index % EVERY == 0):
            frozen, image = pl_module.learner.frozen, batch.images[0].cpu()
            both = frozen.alone(frozen.scaled(batch.images))[0], outputs[0]
            picture = torch.cat([image, *(overlay(image, logits.cpu()) for logits in both)], 2)
            self.curves.logger.experiment.add_image("image, frozen, adapted", picture, batch.index)
