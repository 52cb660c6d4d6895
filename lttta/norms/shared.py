"""BatchNorm over a batch that several processes share, with one exchange each way."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lttta.core.parallel import at_least_float32

_backward = torch.ops.aten.native_batch_norm_backward


class SharedBatchNorm(torch.autograd.Function):
    """Torch's own SyncBatchNorm runs on GPUs alone. `fraction` is this process's share."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        eps: float,
        fraction: float,
    ) -> Tensor:
        own = torch.stack(torch.batch_norm_update_stats(at_least_float32(features), None, None, 0))
        # In float64, the variance survives being sent as a mean square.
        both = own.to(torch.float64, copy=True)
        mean, second = both.unbind()
        second.addcmul_(mean, mean)
        dist.all_reduce(both.mul_(fraction))
        second.addcmul_(mean, mean, value=-1).relu_()
        mean, variance = both.to(own.dtype).unbind()
        output, *saved = torch.native_batch_norm(
            features, weight, bias, mean, variance, False, 0, eps
        )
        ctx.save_for_backward(features, weight, mean, variance, *saved)
        ctx.eps, ctx.count = eps, features.numel() / features.shape[1] / fraction
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """With x̂ the normalized features, it is that of fixed statistics at g − ḡ − x̂ mean(g x̂)."""
        features, weight, mean, variance, *saved = ctx.saved_tensors
        weight = torch.ones_like(mean) if weight is None else weight
        fixed = features, weight, mean, variance, *saved, False, ctx.eps
        _, *own = _backward(gradient, *fixed, [False, True, True])
        inputs = None
        if ctx.needs_input_grad[0]:
            dist.all_reduce(sums := torch.stack(own))
            slope, offset = sums.div_(-ctx.count).unbind()
            less, *_ = torch.native_batch_norm(
                features, slope, offset, mean, variance, False, 0, ctx.eps
            )
            inputs, *_ = _backward(less.add_(gradient), *fixed, [True, False, False])
        wanted = zip(own, ctx.needs_input_grad[1:3], strict=True)
        return inputs, *(each if needed else None for each, needed in wanted), None, None
