"""The mean teacher's weights."""

from typing import Any

from torch import Tensor

from lttta.core.parts import LearnerView, Teacher
from lttta.core.weights import Weights
from lttta.errors import require


class EMATeacher(Teacher):
    """Keeps a moving average of what trains. The frozen weights are shared with the student.

    Args:
        decay: The share of the teacher that each update keeps.
    """

    def __init__(self, decay: float = 0.999) -> None:
        require("teacher.decay", decay, 0, 1)
        self.decay = decay

    def follow(self, weights: Weights) -> Tensor:
        self.weights, self.values = weights, weights.start.clone()
        return self.values

    def after_step(self, learner: LearnerView) -> None:
        rate = learner.updated.to(self.values.dtype) * (1 - self.decay)
        self.values.lerp_(learner.weights.values, rate)

    def on_reset(self, learner: LearnerView) -> None:
        self.values.copy_(learner.weights.start)

    def state_dict(self) -> dict[str, Any]:
        return self.weights.split(self.values)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.values.copy_(self.weights.join(state_dict))
