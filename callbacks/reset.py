"""Starting again."""

from typing import Any

from lttta.core.parts import LearnerView, Reset
from lttta.errors import require


class DomainReset(Reset):
    """A full reset before each domain: the one part that is told where domains begin."""

    description = "per domain"

    def before_step(self, learner: LearnerView, new_domain: bool) -> None:
        if new_domain and learner.age:
            learner.reset()
            learner.events["resets"] += 1


class PeriodicReset(Reset):
    """RDumb (Press et al., 2023): a full reset at fixed intervals.

    Args:
        every: The number of batches between resets.
    """

    def __init__(self, every: int = 1000) -> None:
        require("reset.every", every, 1)
        self.every = every
        self.description = f"every {every} batches"

    def before_step(self, learner: LearnerView, new_domain: bool) -> None:
        if learner.age >= self.every:
            learner.reset()
            learner.events["resets"] += 1


class Recovery(Reset):
    """SAR's recovery (Niu et al., 2023): too low an entropy restores the weights, not the momentum.

    Args:
        threshold: The moving average of the selected images' entropy that counts as too low.
    """

    description = "on low entropy"

    def __init__(self, threshold: float = 0.2) -> None:
        require("reset.threshold", threshold, 0)
        self.threshold = threshold
        self.average: float | None = None

    def after_step(self, learner: LearnerView) -> None:
        if "selected_entropy" not in learner.signals:
            return
        latest = float(learner.signals["selected_entropy"])
        self.average = latest if self.average is None else 0.9 * self.average + 0.1 * latest
        if self.average < self.threshold:
            learner.weights.values.copy_(learner.weights.start)
            learner.events["resets"] += 1
            self.average = None

    def on_reset(self, learner: LearnerView) -> None:
        self.average = None

    def state_dict(self) -> dict[str, Any]:
        return {"average": self.average}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.average = state_dict["average"]
