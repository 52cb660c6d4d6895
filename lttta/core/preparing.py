"""Work on a network's weights that a run of passes can share, as a teacher's views do."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.core.network import Network


class Preparable(nn.Module):
    """A layer that computes with tensors made from its weights: `ready`, or else `prepare()`."""

    ready: tuple[Tensor, ...] = ()

    def prepare(self) -> tuple[Tensor, ...]:
        raise NotImplementedError


@contextmanager
def prepared(network: Network) -> Iterator[None]:
    """For passes without gradients, between which the weights do not change."""
    layers = dict(network.model.named_modules())
    autocast = network.shapes.keys() - network.exact - {network.head}
    with torch.no_grad(), ExitStack() as undo:
        for name, layer in layers.items():
            if isinstance(layer, Preparable):
                host = name.rpartition(".")[0]
                dtype = torch.bfloat16 if host in autocast else network.dtype
                layer.ready = tuple(_cast(each, dtype, network) for each in layer.prepare())
                undo.callback(delattr, layer, "ready")
            elif name in autocast and _plain(layer):  # Autocast would cast at each pass.
                cast = {
                    k: None if v is None else v.bfloat16() for k, v in layer._parameters.items()
                }
                compute: Any = layer._conv_forward if isinstance(layer, nn.Conv2d) else F.linear
                # Not the weights themselves, which the model may use elsewhere too.
                vars(layer)["forward"] = partial(compute, **cast)
                undo.callback(delattr, layer, "forward")
        if network.winograd is not None:
            network.winograd.filters = {}
            undo.callback(delattr, network.winograd, "filters")
        yield


def _plain(layer: nn.Module) -> bool:
    """Any other may compute with its weight first."""
    usual = type(layer) in (nn.Conv2d, nn.Linear) and "forward" not in vars(layer)
    return usual and set(layer._parameters) == {"weight", "bias"}


def _cast(tensor: Tensor, dtype: torch.dtype, network: Network) -> Tensor:
    return tensor.to(dtype, memory_format=network.layout if tensor.ndim == 4 else None)
