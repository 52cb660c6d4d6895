"""The parameters that train, held in one vector.

An update, a moving average or a restoration is then one operation, however many tensors there are.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from lttta.core.network import Network
from lttta.errors import InputError, option

OptimizerFactory = Callable[[Iterable], torch.optim.Optimizer]
# What autograd says of a model that was written for inference only. It has no types for these.
_NOT_DIFFERENTIABLE = re.compile(
    "does not require grad|modified by an inplace operation|derivative for .* is not implemented"
    "|must implement either the backward|no autograd formula"
)


class NoBackwardPass(InputError):
    """The model cannot be differentiated."""


class Weights:
    """Makes the named parameters of a network views of `values`.

    Attributes:
        values: What the network computes with.
        start: The values that the run began with.
        gradient: The gradient of the latest update.
    """

    def __init__(self, network: Network, names: list[str]) -> None:
        everything = dict(network.model.named_parameters())
        # Odd sizes go last, so that the rest stay aligned for vector instructions.
        names = sorted(names, key=lambda name: (everything[name].numel() % 16 != 0, name))
        self.parameters = {name: everything[name].requires_grad_() for name in names}
        self._network = network
        self._sizes = [parameter.numel() for parameter in self.parameters.values()]
        self.values = self.join(self.parameters)
        self.start = self.values.clone()
        self.gradient = torch.zeros_like(self.values)
        self.bind(network, self.values)

    def __len__(self) -> int:
        return len(self.values)

    def moved(self) -> Tensor:
        return (self.values != self.start).any()

    def split(self, vector: Tensor) -> dict[str, Tensor]:
        """Views of a vector, shaped and named like the parameters."""
        views = {}
        for (name, like), piece in zip(
            self.parameters.items(), vector.split(self._sizes) if self._sizes else (), strict=True
        ):
            if like.ndim == 4 and self._network.channels_last:
                outputs, inputs, height, width = like.shape
                views[name] = piece.view(outputs, height, width, inputs).permute(0, 3, 1, 2)
            else:
                views[name] = piece.view(like.shape)
        return views

    @torch.no_grad()
    def join(self, tensors: Mapping[str, Tensor]) -> Tensor:
        """The vector that holds these tensors, with zeros for parameters that have none."""
        network = self._network
        vector = torch.zeros(sum(self._sizes), dtype=network.dtype, device=network.device)
        for name, view in self.split(vector).items():
            if name in tensors:
                view.copy_(tensors[name])
        return vector

    def bind(self, network: Network, vector: Tensor) -> None:
        """Make a network, or a twin of it, compute with `vector`."""
        views = self.split(vector)
        for name, parameter in network.model.named_parameters():
            if name in views:
                parameter.data = views[name]

    def differentiate(self, loss: Tensor) -> Tensor:
        """Fill `gradient` with the gradient of a loss, averaged over the processes."""
        if not isinstance(loss.grad_fn, _KnownGradient._backward_cls):
            self._network.passes["backwards"] += 1
        parameters = list(self.parameters.values())
        try:
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        except RuntimeError as error:
            if not (cause := _NOT_DIFFERENTIABLE.search(str(error))):
                raise
            raise NoBackwardPass(
                f"The loss has no backward pass (autograd says: {cause[0]}). Take no_grad and "
                f"in-place changes out of the model's forward, or use {option('method', 'auto')}."
            ) from error
        torch._foreach_copy_(self._gradient_views, gradients)
        processes = self._network.processes
        if processes.size > 1:
            torch.div(processes.sum(self.gradient), processes.size, out=self.gradient)
        return self.gradient

    def with_gradient(self, value: Tensor, gradient: Tensor) -> Tensor:
        """A loss whose gradient was taken elsewhere, such as at other weights."""
        pieces = tuple(self.split(gradient.clone()).values())
        return _KnownGradient.apply(value.detach(), pieces, *self.parameters.values())

    def optimizer(self, make: OptimizerFactory) -> torch.optim.Optimizer:
        """Build an optimizer that reads `gradient` and moves `values`."""
        for parameter, view in zip(self.parameters.values(), self._gradient_views, strict=True):
            parameter.grad = view
        optimizer = make(self.parameters.values())
        if type(optimizer) in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW):
            # These treat each number alike, so one fused kernel on the vector is the same update.
            vector = nn.Parameter(self.values)
            vector.grad = self.gradient
            optimizer = make([vector])
            optimizer.param_groups[0].update(fused=True, foreach=False)
        return optimizer

    @cached_property
    def _gradient_views(self) -> list[Tensor]:
        return list(self.split(self.gradient).values())


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, pieces: tuple[Tensor, ...], *parameters: Tensor) -> Tensor:
        ctx.pieces = pieces
        return value.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.pieces, scale)
