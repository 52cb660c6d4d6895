"""The LightningModule: a frozen source model with adapters, which steps while it is tested."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import Callback, LightningModule
from torch import Tensor

from lttta.checks import check_model, check_stream
from lttta.checks.batches import notes_on_batches
from lttta.core.learner import Learner
from lttta.core.method import Method
from lttta.core.parallel import Processes
from lttta.data import StreamData
from lttta.data.batch import Batch
from lttta.data.geometry import Geometry
from lttta.data.reference import read_reference
from lttta.sources import Source, load_source
from lttta.tasks import task_named


class Adaptation(LightningModule):
    """Adapts a pretrained model to the stream that it is tested on.

    Args:
        source: FILE.py:factory, or a name after timm:, hf:, torchvision:, clip: or robustbench:.
        weights: A file with a state dict for that model.
        mean: The three channel means that the model's input is normalized with.
        std: The three channel deviations that the model's input is normalized with.
        input_size: The side, or "[height,width]", that images are fitted to.
        classes: A file with the model's class names.
        compile: Use torch.compile, which takes a minute or more to start.
        check: Check the model's set-up and the labels on a few images, before the run.
        weights_key: Which set of weights to take, where the file holds several.
        reference: A folder with some dozens of images of the kind that the model works on.
        crop: How an image of another shape is fitted. By default as the weights say, or center.
        output: Which of several outputs holds the logits, where that is unclear.
        prompt: For CLIP, the text of a class. By default "a photo of a {}."
        task: What the model does.
        benchmark: The benchmark, which tells RobustBench's models apart.
    """

    def __init__(
        self,
        source: str,
        weights: Path | None = None,
        mean: list[float] | None = None,
        std: list[float] | None = None,
        input_size: int | list[int] | None = None,
        classes: Path | None = None,
        compile: bool = False,
        benchmark: str | None = None,
        check: bool = True,
        weights_key: str | None = None,
        reference: Path | None = None,
        crop: Literal["center", "squash"] | None = None,
        output: str | None = None,
        prompt: str | None = None,
        task: Literal["classification", "multilabel", "segmentation"] = "classification",
        **parts: Any,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.method = Method(**parts)
        self.benchmark = benchmark
        self.compile_passes, self.check = compile, check
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        self.labelled = True
        # The folder, or what an earlier run measured on it.
        self.reference: Path | Mapping[str, Tensor] | None = reference
        self.recorders: list[Callback] = []
        self.task, given = task_named(task), (mean, std, input_size, classes, weights_key)
        self.source: Source = load_source(
            source, weights, benchmark, *given, crop, output, prompt, self.task
        )
        # Not a submodule: Lightning would move it between devices, and undo its shared storage.
        self.learner: Learner | None = None

    def configure_callbacks(self) -> list[Callback]:
        return [*self.method.callbacks, *self.recorders]

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, StreamData) or self.learner is not None:
            return
        data.open(self.source, self.seed, self.labelled)
        learner = self._build(data.catalog.geometry, data.batch_size, data.bit_depth)
        learner.require_batch_of(1 if data.follow else data.plan.smallest_batch())
        if self.check:
            check_stream(learner.frozen, data, self.labelled)
        learner.notes += notes_on_batches(learner, data)
        self.learner = learner

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        images = _images(batch)
        if self.learner is None:  # Under a plain DataLoader, the first batch gives the sizes.
            self.learner = self._build(Geometry((images.shape[2], images.shape[3])), len(images))
            if self.check:
                check_model(self.learner.frozen, images)
        return self.learner.step(images, getattr(batch, "new_domain", False))

    predict_step = test_step

    def _build(self, geometry: Geometry, batch_size: int, bit_depth: int | None = None) -> Learner:
        trainer, given = self.trainer, self.reference
        reference = (
            read_reference(Path(given), geometry, bit_depth)
            if isinstance(given, str | Path)
            else given
        )
        return Learner(
            self.source,
            self.method,
            geometry.size,
            batch_size,
            trainer.strategy.root_device,
            trainer.precision,
            self.seed,
            Processes(trainer.global_rank, trainer.world_size),
            self.compile_passes,
            reference=reference,
        )


def _images(batch: Any) -> Tensor:
    if isinstance(batch, Batch):
        return batch.images
    return batch if isinstance(batch, Tensor) else batch[0]
