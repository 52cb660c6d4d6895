"""FEATHER: identity-initialised adapters on a frozen model, and where they go."""

import re
from fnmatch import fnmatchcase

import torch
from torch import nn

from lttta.adapters.layers import ConvAdapter, LowRankAdapter, attach
from lttta.core.network import Network
from lttta.core.parts import Adapters
from lttta.errors import InputError, option, require, suggest
from lttta.norms import NORM_LAYERS

# The paper's placements: one block of ResNeXt-29; every block of ResNet-50 and WRN-28-10.
PAPER_PLACEMENTS = (r"stage_2\.1\.bn(_reduce|_expand)?$", r"\d\.conv[12]$")
# Elsewhere, adapters add up to this share of the source's parameters, near the paper's 7 to 14%.
BUDGET = 0.15


class Feather(Adapters):
    """Convolutional adapters after convolutions and norms, and LoRA on linear layers.

    Args:
        layers: Patterns for the layers to adapt, such as "layer3.*.conv1". By default the paper's
            placement where the model has one, LoRA in a transformer, and otherwise the narrowest
            convolutions.
        group_size: Channels per group, or the largest divisor of a layer's width below it.
        rank: The rank of LoRA adapters.
        at_most: Thin the default placement to this many adapters, evenly spaced.
    """

    def __init__(
        self,
        layers: list[str] | None = None,
        group_size: int = 8,
        rank: int = 8,
        at_most: int | None = None,
    ) -> None:
        require("adapters.group_size", group_size, 1)
        require("adapters.rank", rank, 1)
        if at_most is not None:
            require("adapters.at_most", at_most, 1)
        self.layers = layers
        self.group_size = group_size
        self.rank = rank
        self.at_most = at_most

    def inject(self, network: Network) -> None:
        hosts = _hosts(network)
        names = _matching(hosts, self.layers) if self.layers else self._automatic(network, hosts)
        if not self.layers and self.at_most and len(names) > self.at_most:
            gaps = self.at_most + 1
            names = [names[len(names) * place // gaps] for place in range(1, gaps)]
        generator = torch.Generator().manual_seed(0)
        for name in names:
            host = hosts[name]
            if isinstance(host, nn.Linear):
                sizes = host.in_features, host.out_features
                attach(host, LowRankAdapter(*sizes, self.rank, generator))
            else:
                attach(host, ConvAdapter(network.shapes[name][1], self.group_size))

    def _automatic(self, network: Network, hosts: dict[str, nn.Module]) -> list[str]:
        for pattern in PAPER_PLACEMENTS:
            if names := [name for name in hosts if re.search(pattern, name)]:
                return names
        convolutions = [name for name, host in hosts.items() if isinstance(host, nn.Conv2d)]
        linear = [name for name, host in hosts.items() if isinstance(host, nn.Linear)]
        per_token = [name for name in linear if len(network.shapes[name]) > 2]

        def size(names: list[str]) -> int:
            return sum(_count(hosts[name]) for name in names)

        if size(per_token) > size(convolutions):
            return per_token
        # Squeeze-and-excite convolutions see one position, which a 3x3 filter cannot use.
        spatial = [name for name in convolutions if network.shapes[name][2:].numel() > 1]
        if names := self._narrowest(network, spatial[1:] or spatial) or linear:
            return names
        raise InputError(
            "FEATHER found no convolution or linear layer before this model's classifier to put "
            f"an adapter on. Train the layers that are there, with {option('method', 'cotta')} or "
            f"{option('method', 'roid')}."
        )

    def _narrowest(self, network: Network, names: list[str]) -> list[str]:
        chosen: list[str] = []
        left = BUDGET * _count(network.model)
        for name in sorted(names, key=lambda name: network.shapes[name][1]):
            width = network.shapes[name][1]
            left -= width * (width + 9 * self.group_size + 2)
            if chosen and left < 0:
                break
            chosen.append(name)
        return chosen


def _hosts(network: Network) -> dict[str, nn.Module]:
    """The layers that run and can take an adapter. The classifier never does."""
    hosts, layers = {}, dict(network.model.named_modules())
    for name, shape in network.shapes.items():
        layer = layers.get(name)
        feature_map = len(shape) == 4 and isinstance(layer, (nn.Conv2d, *NORM_LAYERS))
        usable = isinstance(layer, nn.Linear) or feature_map and not isinstance(layer, nn.LayerNorm)
        if layer is not None and usable and name != network.head:
            hosts[name] = layer
    return hosts


def _matching(hosts: dict[str, nn.Module], patterns: list[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in hosts):
            raise InputError(
                f"{option('model.adapters.layers')}: {pattern!r} matches no layer that can take "
                f"an adapter. {suggest(pattern, hosts)}"
            )
    return [name for name in hosts if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
