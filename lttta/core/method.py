"""A method is a choice for each part of the one step."""

from dataclasses import dataclass
from pathlib import Path

from lightning.pytorch.cli import OptimizerCallable

from lttta.core.parts import Adapters, Objective, Prior, Reset, Restoration, StepCallback, Teacher
from lttta.core.statistics import Statistics
from lttta.core.trainable import Trainable
from lttta.errors import require


@dataclass
class Method:
    """The parts. With none of them, the source model predicts unchanged.

    Args:
        adapters: What is added to the model.
        trainable: What may move. "adapters" includes the norms' weights and biases.
        freeze_top: Keep a ResNet's fourth stage or a ViT's last quarter fixed, as SAR does.
        statistics: What BatchNorm layers use. By default the source's running statistics.
        objective: What is predicted, and what the loss is.
        prior: What holds the weights near the source.
        optimizer: A torch optimizer.
        teacher: The moving average that a mean teacher needs.
        restoration: What returns weights to their start after each update.
        reset: What returns the whole method to its start.
        fitted: The folder that `lttta fit` made, for methods that use source images.
        health_every: Compare with the frozen model on one batch in this many; 0 for never.
    """

    adapters: Adapters | None = None
    trainable: Trainable = "nothing"
    freeze_top: bool = False
    statistics: Statistics | None = None
    objective: Objective | None = None
    prior: Prior | None = None
    optimizer: OptimizerCallable | None = None
    teacher: Teacher | None = None
    restoration: Restoration | None = None
    reset: Reset | None = None
    fitted: Path | None = None
    health_every: int = 16

    def __post_init__(self) -> None:
        require("health_every", self.health_every, 0)

    @property
    def callbacks(self) -> list[StepCallback]:
        """In the order in which they act within the step."""
        slots = (self.teacher, self.restoration, self.reset)
        return [callback for callback in slots if callback is not None]

    @property
    def takes_reference(self) -> bool:
        return self.statistics is not None and self.statistics.takes_reference

    @property
    def fitted_kind(self) -> str | None:
        """What `lttta fit` must make for this method, if anything."""
        kinds = (part.fitted_kind for part in (self.prior, self.adapters) if part is not None)
        return next((kind for kind in kinds if kind), None)
