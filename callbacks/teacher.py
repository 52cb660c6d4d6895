"""The mean teacher's weights."""

from typing import Any

from lttta.callbacks.base import StepCallback
from lttta.core.learner import Learner
from lttta.errors import require


class EMATeacher(StepCallback):
    """Keeps a moving average of what trains. The frozen weights are shared with the student.

    Args:
        decay: The share of the teacher that each update keeps.
    """

    def __init__(self, decay: float = 0.999) -> None:
        require("teacher.decay", decay, 0, 1)
        self.decay = decay

    def attach(self, learner: Learner) -> None:
        self.weights = learner.weights
        self.values = learner.weights.start.clone()
        learner.teacher = learner.network.twin()
        learner.weights.bind(learner.teacher, self.values)

    def after_step(self, learner: Learner) -> None:
        if learner.updated:
            self.values.lerp_(learner.weights.values, 1 - self.decay)

    def on_reset(self, learner: Learner) -> None:
        self.values.copy_(learner.weights.start)

    def state_dict(self) -> dict[str, Any]:
        return self.weights.split(self.values)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.values.copy_(self.weights.join(state_dict))
