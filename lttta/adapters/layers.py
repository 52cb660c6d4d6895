"""Adapter layers. Each takes its host layer's input and output, and starts as the identity."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import skip_init

from lttta.core.preparing import Preparable

# Up to this width, one dense convolution is quicker than a grouped and a point-wise one.
DENSE_UP_TO = 32


class ConvAdapter(Preparable):
    """FEATHER's adapter: a group-wise 3x3 convolution plus a point-wise one."""

    def __init__(self, channels: int, group_size: int) -> None:
        super().__init__()
        size = max(size for size in range(1, group_size + 1) if channels % size == 0)
        groups = channels // size
        self.group = skip_init(nn.Conv2d, channels, channels, 3, padding=1, groups=groups)
        self.point = skip_init(nn.Conv2d, channels, channels, 1)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        nn.init.dirac_(self.point.weight)

    def forward(self, inputs: Tensor, output: Tensor) -> Tensor:
        weight, bias, *point = self.ready or self.prepare()
        mixed = F.conv2d(output, weight, bias, padding=1, groups=len(weight) // weight.shape[1])
        return mixed.add_(F.conv2d(output, point[0])) if point else mixed

    def prepare(self) -> tuple[Tensor, ...]:
        """The 3x3 weight and the one bias, then the point-wise weight unless that is in them."""
        if self.point.out_channels <= DENSE_UP_TO:
            return self.dense()
        return self.group.weight, self.group.bias + self.point.bias, self.point.weight

    def dense(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of the one 3x3 convolution that equals the adapter."""
        weight, groups = self.group.weight, self.group.groups
        channels, size = weight.shape[:2]
        own_group = weight.new_ones(groups).diag()
        blocks = weight.view(groups, size, 1, size, 3, 3) * own_group.view(
            groups, 1, groups, 1, 1, 1
        )
        weight = blocks.reshape(channels, channels, 3, 3) + F.pad(self.point.weight, (1, 1, 1, 1))
        return weight, self.group.bias + self.point.bias


class LowRankAdapter(nn.Module):
    """LoRA (Hu et al., 2021): the host's weight gains `up @ down`, and `up` starts at zero."""

    def __init__(self, inputs: int, outputs: int, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(rank, inputs, generator=generator) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, inputs: Tensor, output: Tensor) -> Tensor:
        return output + F.linear(F.linear(inputs, self.down), self.up)


def attach(layer: nn.Module, adapter: nn.Module) -> None:
    """Run `adapter` after `layer`. A hook leaves the layer's type and attributes as they were."""
    layer.add_module("adapter", adapter)
    layer.register_forward_hook(run_adapter)


def run_adapter(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    return layer.adapter(inputs[0], output)  # type: ignore[operator]
