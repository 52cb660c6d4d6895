"""Adapters and norms that an earlier run trained, taken over as they are."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from lttta.adapters.layers import ConvAdapter, LowRankAdapter, attach
from lttta.core.network import Network
from lttta.core.parts import Adapters


class Learned(Adapters):
    """A saved state brings this part with it. No config names it.

    Args:
        values: Parameters by name: those of FEATHER's adapters, and any of the model's own.
    """

    def __init__(self, values: Mapping[str, Tensor]) -> None:
        self.values = values

    def inject(self, network: Network) -> None:
        model = network.model
        for name, value in self.values.items():
            host, _, own = name.partition(".adapter.")
            if own == "group.weight":
                attach(model.get_submodule(host), ConvAdapter(*value.shape[:2]))
            elif own == "down":
                sizes = value.shape[1], len(self.values[f"{host}.adapter.up"]), len(value)
                attach(model.get_submodule(host), LowRankAdapter(*sizes, torch.Generator()))
        for name, value in self.values.items():
            owner, _, attribute = name.rpartition(".")
            # A new parameter, since the frozen model shares the old one's memory.
            model.get_submodule(owner).register_parameter(attribute, nn.Parameter(value.clone()))
        network.changed = True
