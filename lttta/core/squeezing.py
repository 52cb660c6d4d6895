"""Lets a model that calls `squeeze()` take a batch of one image."""

from typing import Any

from torch.overrides import TorchFunctionMode


class KeepBatchDimension(TorchFunctionMode):
    """Within this, a `squeeze()` of every dimension spares the first."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("squeeze", "squeeze_") and len(args) == 1 and not kwargs:
            return func(args[0], tuple(range(1, args[0].ndim)))
        return func(*args, **(kwargs or {}))
