"""What every objective provides, and the losses that they share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor, nn

if TYPE_CHECKING:
    from lttta.core.learner import Learner


class Outcome(NamedTuple):
    """The prediction, and one loss per update. A generator sees each update before the next."""

    logits: Tensor
    losses: Iterable[Tensor] = ()


class Objective(nn.Module):
    """Turns a batch into a prediction and losses.

    Whatever is in its `state_dict` is saved with the run, and restored by a reset.
    """

    def prepare(self, learner: "Learner") -> None:
        """Called once before the stream, to create state and to check for missing parts."""

    def forward(self, learner: "Learner", images: Tensor) -> Outcome:
        raise NotImplementedError


def entropy(logits: Tensor) -> Tensor:
    return cross_entropy(logits, logits)


def cross_entropy(target: Tensor, logits: Tensor) -> Tensor:
    """Per image, between two sets of logits."""
    return -(target.softmax(1) * logits.log_softmax(1)).sum(1)


def symmetric_cross_entropy(first: Tensor, second: Tensor) -> Tensor:
    return (cross_entropy(first, second) + cross_entropy(second, first)) / 2
