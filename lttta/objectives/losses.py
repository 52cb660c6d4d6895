"""The losses that objectives share."""

from torch import Tensor


def entropy(logits: Tensor) -> Tensor:
    return cross_entropy(logits, logits)


def cross_entropy(target: Tensor, logits: Tensor) -> Tensor:
    """Per decision, between two sets of logits."""
    return -(target.softmax(1) * logits.log_softmax(1)).sum(1)


def symmetric_cross_entropy(first: Tensor, second: Tensor) -> Tensor:
    return (cross_entropy(first, second) + cross_entropy(second, first)) / 2


def mean_of(losses: Tensor, selected: Tensor) -> Tensor:
    """Zero if none is selected. Indexing by the mask would wait for the device."""
    return losses.where(selected, 0).sum() / selected.sum().clamp(min=1)
