"""EcoTTA (Song et al., 2023): a small meta network beside each part of a frozen residual net."""

import math
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lttta.core.network import Network
from lttta.core.parallel import at_least_float32
from lttta.core.parts import Adapters
from lttta.errors import InputError, option, require

# The paper's parts, by the names and number of a model's blocks: WRN-28, then ResNet-50.
PAPER_PARTS = (
    (r"block[1-3]\.layer\.[0-3]\.conv2$", [2, 2, 2, 2, 4]),
    (r"layer[1-4]\.[0-5]\.conv3$", [2, 2, 4, 4, 4]),
)
OTHER_PARTS = 4


class EcoTTA(Adapters):
    """Turns each part P of the residual blocks into BN(P(h)) + ReLU(BN(conv(h))).

    The new layers do not start as the identity, so `lttta fit` must warm them up.

    Args:
        parts: How many blocks each part holds. By default the paper's for WRN-28 and ResNet-50,
            and otherwise four parts of nearly equal length.
        weight: The weight of the regulariser, which holds each part's output near P(h).
    """

    fitted_kind = "warmup"

    def __init__(self, parts: list[int] | None = None, weight: float = 0.5) -> None:
        require("adapters.weight", weight, 0)
        self.parts = parts
        self.weight = weight

    def inject(self, network: Network) -> None:
        blocks = _residual_blocks(network)
        names = list(blocks)
        start = 0
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            for length in self._lengths(network, len(names)):
                first, last = names[start], names[start + length - 1]
                meta = MetaNetwork(blocks[first], network.shapes[last], network)
                meta.surround(*map(network.model.get_submodule, (first, last)))
                start += length

    def loss(self, network: Network) -> Tensor | None:
        metas = [layer for layer in network.modules() if isinstance(layer, MetaNetwork)]
        with torch.autocast(network.device.type, torch.bfloat16, network.bf16, cache_enabled=False):
            distances = [meta.distance() for meta in metas if meta.latest is not None]
        return self.weight * torch.stack(distances).sum() if distances else None

    def _lengths(self, network: Network, blocks: int) -> list[int]:
        if self.parts is not None:
            if sum(self.parts) != blocks or min(self.parts) < 1:
                raise InputError(
                    f"{option('model.adapters.parts', self.parts)} does not fit this model's "
                    f"{blocks} residual blocks. Give positive lengths that add up to {blocks}."
                )
            return self.parts
        for pattern, lengths in PAPER_PARTS:
            matches = sum(bool(re.search(pattern, name)) for name in network.shapes)
            if matches == blocks == sum(lengths):
                return lengths
        parts = min(OTHER_PARTS, blocks)
        return [(blocks + part) // parts for part in range(parts)]


class MetaNetwork(nn.Module):
    """The new layers of one part, given the shapes that enter and leave it."""

    def __init__(self, entering: torch.Size, leaving: torch.Size, network: Network) -> None:
        super().__init__()
        strides = [
            stride
            for stride in (1, 2, 4, 8, 16, 32)
            if tuple(math.ceil(side / stride) for side in entering[2:]) == leaving[2:]
        ]
        if not strides:
            raise InputError(
                f"A part of this model turns {list(entering[2:])} positions into "
                f"{list(leaving[2:])}, which EcoTTA's 3x3 convolution cannot. Choose an input size "
                f"that halves evenly, or use {option('method', 'feather')}."
            )
        self.norm = nn.BatchNorm2d(leaving[1])
        self.conv = nn.Conv2d(entering[1], leaving[1], 3, strides[0], padding=1, bias=False)
        self.conv_norm = nn.BatchNorm2d(leaving[1])
        self.processes = network.processes
        self.entering: Tensor | None = None
        self.latest: tuple[Tensor, Tensor, int] | None = None

    def forward(self, entering: Tensor, leaving: Tensor) -> Tensor:
        return self.norm(leaving) + self.conv_norm(self.conv(entering)).relu()

    def surround(self, first: nn.Module, last: nn.Module) -> None:
        """Join the model by hooks, which leave its layers and their names as they were."""
        first.register_forward_pre_hook(self._enter)
        last.register_forward_hook(self._leave)
        # A Sequential would run a new child as one of its steps.
        hosts = (layer for layer in last.modules() if not isinstance(layer, nn.Sequential))
        next(hosts).add_module("meta", self)

    def distance(self) -> Tensor:
        """mean |y - P(h)| over the latest batch. Its gradient reaches these layers alone."""
        assert self.latest is not None
        (entering, leaving, sharded), self.latest = self.latest, None
        self.processes.sharded = sharded
        try:
            gaps = at_least_float32(self(entering, leaving) - leaving).abs()
        finally:
            self.processes.sharded = 0
        if not sharded:
            return gaps.mean()
        total, count = self.processes.sum(torch.stack([gaps.sum(), gaps.new_tensor(gaps.numel())]))
        return total / count.detach()

    def _enter(self, block: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self.entering = inputs[0]

    def _leave(self, block: nn.Module, inputs: Any, leaving: Tensor) -> Tensor:
        assert self.entering is not None
        entering, self.entering = self.entering, None
        if torch.is_grad_enabled():
            self.latest = entering.detach(), leaving.detach(), self.processes.sharded
        return self(entering, leaving)


class _OnSkipConnection(TorchFunctionMode):
    """Calls back whenever two feature maps of one shape are added."""

    def __init__(self, callback: Callable[[], None]) -> None:
        super().__init__()
        self.callback = callback

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").strip("_") in ("add", "iadd"):
            shapes = [arg.shape for arg in args if isinstance(arg, Tensor) and arg.ndim == 4]
            if len(shapes) == 2 and shapes[0] == shapes[1]:
                self.callback()
        return func(*args, **(kwargs or {}))


def _residual_blocks(network: Network) -> dict[str, torch.Size]:
    """The input shape of each convolutional module that holds a skip connection, in order."""
    names = {
        layer: name
        for name, layer in network.model.named_modules()
        if any(isinstance(each, nn.Conv2d) for each in layer.modules())
    }
    running: list[tuple[str, torch.Size]] = []
    found: dict[str, torch.Size] = {}

    def enter(layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        running.append(
            (names[layer], getattr(inputs[0] if inputs else None, "shape", torch.Size()))
        )

    def leave(*_: Any) -> None:
        running.pop()

    with ExitStack() as stack, torch.no_grad():
        for layer in names:
            stack.enter_context(layer.register_forward_pre_hook(enter))
            stack.enter_context(layer.register_forward_hook(leave))
        blank = torch.zeros(2, 3, *network.image_size, dtype=network.dtype, device=network.device)
        with _OnSkipConnection(lambda: found.update(running[-1:])):
            network.eagerly(blank)

    def takes_and_gives_maps(name: str) -> bool:
        return len(found[name]) == len(network.shapes.get(name, ())) == 4

    blocks = [name for name in found if takes_and_gives_maps(name)]
    blocks = [name for name in blocks if not any(name.startswith(f"{b}.") for b in blocks)]
    if not blocks:
        raise InputError(
            "EcoTTA needs a convolutional model with residual blocks, such as a ResNet, and this "
            f"one has none. Use {option('method', 'feather')}, whose adapters fit any model."
        )
    return {name: found[name] for name in blocks}
