"""Steps on ROID's loss at any batch size, which are undone if they do harm."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from lttta.objectives.roid import Roid

if TYPE_CHECKING:
    from lttta.learner import Learner

# Harm is losing this many deviations, and this many images, more than confidence explains.
DEVIATIONS, SLACK = 2.0, 2.0
# The loss is scaled by the first factor after each reset, and recovers by the second at each step.
SLOWER, FASTER = 0.5, 1.01


class GuardedLearning(nn.Module):
    """Collects images until a step is due.

    Learning makes a model sure whether or not it is right, so no referee of doubts would see it go
    wrong. The starting weights can: a sound model keeps what they were surest of.
    """

    def __init__(self, every: int, latest: int | None) -> None:
        super().__init__()
        self.every, self.latest = every, latest
        self.roid = Roid(correct_prior=False)
        self.waiting: list[Tensor] = []
        self.since_step = 0
        self.pace = 1.0

    def losses(self, learner: "Learner", images: Tensor, pause: bool) -> Iterator[Tensor]:
        if pause or (self.waiting and self.waiting[0].shape != images.shape[1:]):
            self.waiting, self.since_step = [], 0
        if pause:
            return
        self.since_step += len(images)
        self.waiting = [*self.waiting, *images][-(self.latest or self.since_step) :]
        if self.since_step < self.every:
            return
        batch, self.waiting, self.since_step = torch.stack(self.waiting), [], 0
        logits, losses = self.roid(learner, batch)
        with torch.no_grad():
            harm = harmed(logits, learner.anchor(batch))
        if harm:
            learner.reset_weights()
            learner.events["resets"] += 1
            self.pace *= SLOWER
            return
        self.pace = min(1.0, self.pace * FASTER)
        for loss in losses:
            if loss.requires_grad:  # A model may run its backbone under no_grad.
                yield loss * self.pace * learner.batch_size / len(batch)

    def get_extra_state(self) -> dict[str, Any]:
        # Copies, since a view would store the whole batch that it came in.
        waiting = [image.clone() for image in self.waiting]
        return {"waiting": waiting, "since_step": self.since_step, "pace": self.pace}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.waiting = list(state["waiting"])
        self.since_step, self.pace = state["since_step"], state["pace"]


def harmed(logits: Tensor, starting: Tensor) -> bool:
    """Whether too many predictions have changed, in the half that the start was the surer of."""
    confidence, predicted = starting.softmax(1).max(1)
    confidence, surest = confidence.topk(len(confidence) // 2)
    lost = confidence.sum() - (logits.argmax(1) == predicted)[surest].sum()
    return bool(lost > DEVIATIONS * (confidence * (1 - confidence)).sum().sqrt() + SLACK)
