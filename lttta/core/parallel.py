"""One model on several processes.

Every process sees every batch and ends up with all the logits, so every loss is the same on all of
them, and objectives need not know that there are several. Gradients are then averaged.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional as F


class _AllSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        total = value.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _AllSum.apply(gradient)


@dataclass
class Processes:
    """This process's place among those that share the work.

    Attributes:
        sharded: Whether the forward pass under way holds only this process's share of a batch.
    """

    rank: int = 0
    size: int = 1
    sharded: bool = False

    def __deepcopy__(self, memo: dict[int, Any]) -> "Processes":
        return self

    def share(self, count: int) -> slice:
        """This process's part of `count` things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum(self, value: Tensor) -> Tensor:
        """The sum over all processes, with gradients."""
        return value if self.size == 1 else _AllSum.apply(value)

    def gather(self, rows: Tensor, count: int) -> Tensor:
        """Join every process's share of a tensor of `count` rows, with gradients."""
        share = self.share(count)
        return self.sum(F.pad(rows, (0, 0) * (rows.ndim - 1) + (share.start, count - share.stop)))

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor | int]:
        """Each channel's mean and biased variance over the whole batch, and their count."""
        features = at_least_float32(features)
        variance, mean = torch.var_mean(features, [0, *range(2, features.ndim)], correction=0)
        count = features.numel() // features.shape[1]
        if not self.sharded:
            return mean, variance, count
        # In float64 one exchange is enough: the subtraction below loses nothing that matters.
        mean, variance = mean.double(), variance.double()
        sums = self.sum(torch.stack([torch.ones_like(mean), mean, variance + mean**2]) * count)
        mean = sums[1] / sums[0]
        variance = (sums[2] / sums[0] - mean**2).clamp(min=0)
        return mean.to(features.dtype), variance.to(features.dtype), sums[0, 0].detach()


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
