"""Means over the recent images, whatever the size of the batches that they came in."""

from torch import Tensor

# Added to doubts before they are compared, so that two sure models count as equal.
LEAST_DOUBT = 0.005


def fade(sums: Tensor, window: int, values: Tensor) -> None:
    """Add a batch to sums that forget: first its count, then each row of (quantities, images)."""
    count = values.shape[1]
    sums.mul_((1 - 1 / window) ** count)
    sums[0] += count
    sums[1:] += values.sum(1)


def doubt(logits: Tensor) -> Tensor:
    return 1 - logits.softmax(1).amax(1)


def ramp(value: Tensor, ends: tuple[float, float]) -> Tensor:
    """0 up to the first end, 1 from the second, and straight between."""
    return ((value - ends[0]) / (ends[1] - ends[0])).clamp(0, 1)
