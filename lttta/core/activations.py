"""Keeping less for the backward pass through a frozen model. The gradients stay the same."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

RELUS = (F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_)


class SavingLess(TorchFunctionMode):
    """A frozen convolution needs only its input's shape, and a ReLU only its output's signs."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        frozen = func is torch.conv2d and len(args) > 1 and not args[1].requires_grad
        if not (frozen or func in RELUS) or within_a_checkpoint():
            return func(*args, **kwargs or {})
        with saved_tensors_hooks(_shape if frozen else _signs, lambda unpack: unpack()):
            return func(*args, **kwargs or {})


def within_a_checkpoint() -> bool:
    """The model will run this part again for its backward pass, and expects the same tensors."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def _signs(output: Tensor) -> Callable[[], Tensor]:
    # As bytes, which a CPU turns into floats far quicker than it does bools.
    return partial(output.bool().view(torch.uint8).to, output.dtype)


def _shape(saved: Tensor) -> Callable[[], Tensor]:
    if not saved.requires_grad:  # The weight, or an input that no gradient goes to.
        return lambda: saved
    return partial(torch.empty_like, torch.empty_like(saved, device="meta"), device=saved.device)
