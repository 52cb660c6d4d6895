"""One model on several processes.

Every process sees every batch and ends up with all the logits, so every loss is the same on all of
them, and objectives need not know that there are several. Gradients are then averaged.
"""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class _AllSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor) -> Tensor:
        total = value.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _AllSum.apply(gradient)


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, share: slice, count: int, processes: int) -> Tensor:
        ctx.share, ctx.processes = share, processes
        whole = rows.new_zeros(count, *rows.shape[1:])
        whole[share] = rows
        dist.all_reduce(whole)
        return whole

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        # Every process has the same loss, so the sum of their gradients needs no exchange.
        return gradient[ctx.share] * ctx.processes, None, None, None


@dataclass
class Processes:
    """This process's place among those that share the work.

    Attributes:
        sharded: While a forward pass holds only this process's share of a batch, the batch's
            number of images. Otherwise 0.
    """

    rank: int = 0
    size: int = 1
    sharded: int = 0

    def __deepcopy__(self, memo: dict[int, Any]) -> "Processes":
        return self

    def share(self, count: int) -> slice:
        """This process's part of `count` things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    @property
    def fraction(self) -> float:
        """This process's share of the batch under way."""
        share = self.share(self.sharded)
        return (share.stop - share.start) / self.sharded

    def sum(self, value: Tensor) -> Tensor:
        """The sum over all processes, with gradients."""
        return value if self.size == 1 else _AllSum.apply(value)

    def gather(self, rows: Tensor, count: int) -> Tensor:
        """Join every process's share of a tensor of `count` rows, with gradients."""
        return _Gather.apply(rows, self.share(count), count, self.size)

    def moments(self, features: Tensor) -> tuple[Tensor, Tensor, int]:
        """Each channel's mean and biased variance over the whole batch, and their count."""
        features = at_least_float32(features)
        variance, mean = torch.var_mean(features, [0, *range(2, features.ndim)], correction=0)
        count = features.numel() // features.shape[1]
        if not self.sharded:
            return mean, variance, count
        # In float64 one exchange is enough: the subtraction below loses nothing that matters.
        mean, variance = mean.double(), variance.double()
        mean, square = self.sum(torch.stack([mean, variance + mean**2]) * self.fraction)
        variance = (square - mean**2).clamp(min=0)
        return mean.to(features.dtype), variance.to(features.dtype), round(count / self.fraction)


def at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
