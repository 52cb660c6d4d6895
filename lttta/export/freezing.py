"""From an adapted network to a fixed one, whose output does not depend on batch mates."""

from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.adapters.ecotta import MetaNetwork
from lttta.adapters.layers import DENSE_UP_TO, ConvAdapter, LowRankAdapter, attach, run_adapter
from lttta.core.copying import copy_model
from lttta.core.network import Network
from lttta.core.squeezing import KeepBatchDimension
from lttta.norms import StreamNorm
from lttta.norms.instance_aware import InstanceAwareNorm


class Served(nn.Module):
    """Takes RGB in [0, 1], and returns logits."""

    lean: Tensor | None

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.model, self.ends, self.squeezes = network.model, network.ends, network.squeezes
        self.register_buffer("lean", None)

    def forward(self, images: Tensor) -> Tensor:
        return self.ends.task.served(self.decisions(images))

    def decisions(self, images: Tensor) -> Tensor:
        with KeepBatchDimension() if self.squeezes else nullcontext():
            logits = self.ends.after(self.model(self.ends.before(images)), images)
        return logits if self.lean is None else logits - self.lean

    @property
    def plain(self) -> bool:
        """Whether the source's own code would give the same logits from the same state."""
        aware = any(isinstance(layer, InstanceAwareNorm) for layer in self.modules())
        return self.lean is None and not aware

    @torch.no_grad()
    def less(self, lean: Tensor, head: str | None, images: Tensor) -> "Served":
        """A copy with lower logits: by its last layer's bias, where that gives the same."""
        lowered = copy_model(self)
        bias = getattr(lowered.model.get_submodule(head or ""), "bias", None)
        if isinstance(bias, Tensor) and bias.shape == lean.shape:
            bias -= lean
            if torch.allclose(lowered(images), self(images) - lean, atol=1e-3):
                return lowered
            lowered = copy_model(self)
        lowered.lean = lean
        return lowered


class FixedNorm(StreamNorm):
    """A BatchNorm in eval mode."""

    def normalize(self, features: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return F.batch_norm(features, *statistics, self.weight, self.bias, eps=self.eps)


def follows_the_stream(network: Network) -> dict[str, StreamNorm]:
    """The norms whose statistics are to be fixed. Instance-aware ones see each image alone."""
    return {
        name: layer
        for name, layer in network.model.named_modules(remove_duplicate=False)
        if isinstance(layer, StreamNorm) and not isinstance(layer, InstanceAwareNorm)
    }


@torch.no_grad()
def freeze(
    network: Network, images: Tensor | None = None, shares: Mapping[str, float] | None = None
) -> tuple[Served, int, int]:
    """A fixed copy of a network, with the counts of adapters that were folded and that were kept.

    Each norm in `shares` takes that share of its statistics from `images`, as one batch, and the
    rest from the source. With shares of 1, the copy gives the network's logits on those images.
    """
    network = network.twin()
    if shares and images is not None:
        _fix_statistics(network, images, shares)
    hosts = [layer for layer in network.modules() if run_adapter in layer._forward_hooks.values()]
    folded = sum(_fold(host) for host in hosts)
    kept = len(hosts) - folded + sum(isinstance(m, MetaNetwork) for m in network.modules())
    for tensor in (*network.parameters(), *network.buffers()):
        # What trained is a channels-last view of one long vector.
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return Served(network).requires_grad_(False).eval(), folded, kept


def _fix_statistics(network: Network, images: Tensor, shares: Mapping[str, float]) -> None:
    def calibrate(share: float, norm: FixedNorm, inputs: tuple[Tensor]) -> None:
        mean, variance, _ = norm.processes.moments(inputs[0])
        if norm.running_mean is not None:
            mean = norm.running_mean.lerp(mean, share)
            variance = norm.running_var ** (1 - share) * variance**share
        norm.running_mean, norm.running_var = mean, variance

    fixed: dict[nn.Module, FixedNorm] = {}
    with ExitStack() as hooks:
        for name, norm in follows_the_stream(network).items():
            if norm not in fixed:
                fixed[norm] = new = FixedNorm(norm, network.processes)  # type: ignore[arg-type]
                if run_adapter in norm._forward_hooks.values():
                    attach(new, norm.get_submodule("adapter"))
                hooks.enter_context(new.register_forward_pre_hook(partial(calibrate, shares[name])))
            network.model.set_submodule(name, fixed[norm])
        network.eagerly(images)


def _fold(host: nn.Module) -> bool:
    """Merge a layer's adapter into it, if that is exact and adds no arithmetic."""
    adapter = host.adapter
    if isinstance(adapter, LowRankAdapter) and type(host).forward is nn.Linear.forward:
        host.weight = nn.Parameter(host.get_parameter("weight") + adapter.up @ adapter.down)
    elif isinstance(adapter, ConvAdapter) and type(host) is nn.Conv2d and _merges(host, adapter):
        weight, bias = adapter.dense()
        host.weight = nn.Parameter(torch.einsum("omhw,mi->oihw", weight, host.weight[..., 0, 0]))
        host.bias = nn.Parameter(bias)
        host.kernel_size, host.padding, host.dilation = (3, 3), (1, 1), (1, 1)
    else:
        return False
    del host.adapter
    del host._forward_hooks[next(k for k, v in host._forward_hooks.items() if v is run_adapter)]
    return True


def _merges(host: nn.Conv2d, adapter: ConvAdapter) -> bool:
    # The adapter pads the host's output with zeros. Only a plain 1x1 convolution without a bias
    # turns zeros around its input into those.
    shape = host.kernel_size, host.stride, host.padding, host.groups, host.padding_mode
    exact = shape == ((1, 1), (1, 1), (0, 0), 1, "zeros") and host.bias is None
    width, size = adapter.group.weight.shape[:2]
    apart = host.in_channels + (9 * width if width <= DENSE_UP_TO else width + 9 * size)
    return exact and 9 * host.in_channels <= apart
