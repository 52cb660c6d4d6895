"""Steps on ROID's loss at any batch size, which are undone if they do harm."""

from collections.abc import Iterator
from math import inf
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.core.parts import LearnerView
from lttta.core.weights import NoBackwardPass
from lttta.norms import StreamNorm
from lttta.objectives.roid import Roid

# Harm is losing this many deviations, and this many images, more than confidence explains.
DEVIATIONS, SLACK = 2.0, 2.0
# The rate is scaled by the first factor after each reset, and recovers by the second at each step.
SLOWER, FASTER = 0.5, 1.01
# A transformer's activations for a whole step would take over 10 GB.
BACKWARD_PIECE = 8


class GuardedLearning(nn.Module):
    """Collects images until a step is due.

    Learning makes a model sure whether or not it is right, so no referee of doubts would see it go
    wrong. The starting weights can: a sound model keeps what they were surest of.
    """

    def __init__(self, every: int, latest: int | None, keep_images: bool) -> None:
        super().__init__()
        self.every, self.latest, self.keep_images = every, latest, keep_images
        self.roid = Roid(correct_prior=False)
        self.waiting: list[Tensor] = []
        self.since_step = 0
        self.pace = 1.0

    def prepare(self, learner: LearnerView) -> None:
        self.roid.prepare(learner)
        across_images = any(isinstance(layer, StreamNorm) for layer in learner.network.modules())
        self.piece = None if across_images else BACKWARD_PIECE

    def losses(self, learner: LearnerView, images: Tensor, pause: bool) -> Iterator[Tensor]:
        """A pause skips the step but not the guard, since harm can look like a reason to pause."""
        batch = self._collect(images)
        if batch is None:
            return
        untouched = not learner.weights.moved()
        if pause and untouched:
            return
        with torch.set_grad_enabled(not pause), learner.network.recomputing(self.piece):
            logits, losses = (learner.network(batch), ()) if pause else self.roid(learner, batch)
        with torch.no_grad():
            harm = not untouched and harmed(logits, learner.anchor(batch))
        if harm:
            pace = self.pace * SLOWER
            learner.reset()  # The statistics that harmed weights gathered are no good either.
            learner.events["resets"] += 1
            self.pace = pace
            return
        for loss in losses:
            loss = loss * learner.batch_size / len(batch)
            try:
                gradient = learner.weights.differentiate(loss)
            except NoBackwardPass:
                learner.events["failed_backwards"] += 1
                return
            self.pace = min(1.0, self.pace * FASTER)
            yield learner.weights.with_gradient(loss, gradient)

    def _collect(self, images: Tensor) -> Tensor | None:
        """The images for a step at the latest size, if one is due."""
        self.since_step += len(images)
        self.waiting = [*self.waiting, *images][-(self.latest or self.since_step) :]
        # After loading a state without its images, too few may be waiting.
        if self.since_step < self.every or len(self.waiting) < min(self.every, self.latest or inf):
            return None
        batch = [
            F.interpolate(image[None], images.shape[2:], mode="area") for image in self.waiting
        ]
        self.waiting, self.since_step = [], 0
        return torch.cat(batch)

    def missing_images(self) -> int:
        return min(self.since_step, self.latest or self.since_step) - len(self.waiting)

    def get_extra_state(self) -> dict[str, Any]:
        # Copies, since a view would store the whole batch that it came in.
        waiting = [image.clone() for image in self.waiting] if self.keep_images else []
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
