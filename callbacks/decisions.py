"""The decisions in a model's logits, and which of them are wrong."""

from torch import Tensor


def chosen(logits: Tensor) -> Tensor:
    """Each decision's class. On large maps this is far quicker than `argmax`."""
    return logits.max(1).indices


def error_of(logits: Tensor, labels: Tensor) -> Tensor:
    """For each image, the share of its labelled decisions that are wrong."""
    known = (labels >= 0).reshape(len(labels), -1)
    return ((chosen(logits) != labels).reshape_as(known) & known).sum(1) / known.sum(1).clamp(min=1)
