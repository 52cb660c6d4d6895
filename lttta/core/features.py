"""What enters a model's last layer, as one row an image."""

from typing import cast

from torch import Tensor, nn
from torch.nn import functional as F

# A head may take a whole flattened map.
MOST_FEATURES = 2048


def pooled(head: nn.Module, inputs: list[Tensor], like: Tensor) -> Tensor:
    """The last of the head's inputs in a pass. Zeros, if it lacks a row for each of `like`'s."""
    convolves = isinstance(head, nn.Conv2d)
    width = head.in_channels if isinstance(head, nn.Conv2d) else cast(nn.Linear, head).in_features
    last = inputs[-1] if inputs else like.new_empty(0)
    if last.ndim <= (3 if convolves else 1) or len(last) != len(like) or not last.numel():
        last = like.new_zeros(len(like), width)
    if last.ndim > 2:
        tokens = last.movedim(1 if convolves else -1, -1).reshape(len(like), -1, width)
        last = tokens.mean(1, dtype=like.dtype)
    stride, values = -(-width // MOST_FEATURES), last.to(like.dtype)
    return F.avg_pool1d(values, stride, ceil_mode=True) if stride > 1 else values
