"""Steps on ROID's loss at any batch size, which are undone if they do harm."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.norms import StreamNorm
from lttta.objectives.roid import Roid

if TYPE_CHECKING:
    from lttta.core.learner import Learner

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

    def __init__(self, every: int, latest: int | None) -> None:
        super().__init__()
        self.every, self.latest = every, latest
        self.roid = Roid(correct_prior=False)
        self.waiting: list[Tensor] = []
        self.since_step = 0
        self.pace = 1.0

    def prepare(self, learner: "Learner") -> None:
        self.roid.prepare(learner)
        if not any(isinstance(layer, StreamNorm) for layer in learner.network.modules()):
            learner.network.backward_piece = BACKWARD_PIECE

    def losses(self, learner: "Learner", images: Tensor, pause: bool) -> Iterator[Tensor]:
        """A pause skips the step but not the guard, since harm can look like a reason to pause."""
        batch = self._collect(images)
        if batch is None:
            return
        untouched = torch.equal(learner.weights.values, learner.weights.start)
        if pause and untouched:
            return
        with torch.set_grad_enabled(not pause):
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
            except torch.OutOfMemoryError:
                raise
            except RuntimeError:  # A model written for inference may have no backward pass.
                learner.events["failed_backwards"] += 1
                return
            self._quicken(learner)
            yield learner.weights.with_gradient(loss, gradient)

    def _collect(self, images: Tensor) -> Tensor | None:
        """The images for a step at the latest size, if one is due."""
        self.since_step += len(images)
        self.waiting = [*self.waiting, *images][-(self.latest or self.since_step) :]
        if self.since_step < self.every:
            return None
        batch = [
            F.interpolate(image[None], images.shape[2:], mode="area") for image in self.waiting
        ]
        self.waiting, self.since_step = [], 0
        return torch.cat(batch)

    def _quicken(self, learner: "Learner") -> None:
        assert learner.optimizer is not None
        self.pace = min(1.0, self.pace * FASTER)
        for group in learner.optimizer.param_groups:
            group["lr"] = self.pace * learner.optimizer.defaults["lr"]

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
