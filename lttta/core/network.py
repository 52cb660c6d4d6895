"""A classifier as objectives see it: images in [0, 1] go in, full-precision logits come out."""

import copy
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from lttta.core.parallel import Processes, at_least_float32
from lttta.core.source import Source


class Network(nn.Module):
    """Takes over `source.model`, and adds normalization, precision, sharding and compilation.

    Attributes:
        shapes: The output shape of each layer on two images, in the order in which layers finish.
        head: The name of the layer that makes the logits.
        backward_piece: If set, a backward pass recomputes this many images at a time, and needs
            only their memory. No layer may then look across images.
        passes: The forward and backward passes so far, shared with every twin.
    """

    mean: Tensor | None
    std: Tensor | None

    def __init__(
        self,
        source: Source,
        image_size: tuple[int, int],
        device: torch.device,
        precision: str,
        processes: Processes,
    ) -> None:
        super().__init__()
        self.model = source.model.eval().requires_grad_(False)
        self.processes = processes
        self.bf16 = precision == "bf16-mixed"
        self.dtype = torch.float64 if precision == "64-true" else torch.float32
        self.device = device
        self.image_size = image_size
        self.passes: Counter[str] = Counter()
        self.compiled_shape: tuple[int, ...] | None = None
        self.backward_piece: int | None = None
        for name, values in (("mean", source.mean), ("std", source.std)):
            channels = None if values is None else torch.tensor(values, dtype=self.dtype)
            self.register_buffer(name, None if channels is None else channels.view(-1, 1, 1))
        self.to(device, self.dtype)
        self.shapes = self._choose_layout(torch.zeros(2, 3, *image_size).to(device, self.dtype))
        layers = dict(self.model.named_modules())
        weighted = [name for name in self.shapes if isinstance(layers[name], nn.Linear | nn.Conv2d)]
        self.head = weighted[-1] if weighted else None
        if self.bf16 and self.head is not None and type(layers[self.head]) is nn.Linear:
            layers[self.head].register_forward_hook(_redo_in_float32)

    def forward(self, images: Tensor) -> Tensor:
        """The logits of a whole batch, of which each process computes a share."""
        self.passes["forwards"] += 1
        if not 1 < self.processes.size <= len(images):
            return self.alone(images)
        self.processes.sharded = True
        try:
            logits = self._run(images[self.processes.share(len(images))])
        finally:
            self.processes.sharded = False
        return self.processes.gather(logits, len(images))

    def alone(self, images: Tensor) -> Tensor:
        """The logits of a batch that this process handles by itself. The pass is not counted."""
        # Only the usual shape is compiled, so a short last batch never compiles again.
        if images.shape == self.compiled_shape:
            images = images.contiguous(memory_format=self.layout)
            return _compiled_run(self.device.type)(self, images).clone()
        return self._run(images)

    def twin(self) -> "Network":
        """Another network on the same weights, whose parameters can be pointed elsewhere."""
        shared: dict[int, Any] = {id(self.passes): self.passes}
        for parameter in self.parameters():
            shared[id(parameter)] = nn.Parameter(parameter.detach(), requires_grad=False)
        return copy.deepcopy(self, shared)

    def place(self) -> None:
        """Move newly added layers to this network's device, precision and memory layout."""
        self.to(self.device, self.dtype).eval()
        for parameter in self.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=self.layout)

    def _run(self, images: Tensor) -> Tensor:
        if self.backward_piece and len(images) > self.backward_piece and torch.is_grad_enabled():
            pieces = images.split(self.backward_piece)
            return torch.cat(
                [checkpoint(self._run, each.clone(), use_reentrant=False) for each in pieces]
            )
        if self.mean is not None:
            images = images - self.mean
        if self.std is not None:
            images = images / self.std
        # Autocast's cache would keep serving the weights from before an update.
        with torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False):
            logits = self.model(images.contiguous(memory_format=self.layout))
        return at_least_float32(logits)

    def _choose_layout(self, images: Tensor) -> dict[str, torch.Size]:
        self.channels_last = True
        try:
            return self._trace(images)
        except RuntimeError:
            # A model that flattens a feature map with `view` cannot run channels-last.
            self.channels_last = False
            return self._trace(images)

    @property
    def layout(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def _trace(self, images: Tensor) -> dict[str, torch.Size]:
        self.place()
        names = {layer: name for name, layer in self.model.named_modules()}
        shapes: dict[str, torch.Size] = {}

        def record(layer: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor):
                shapes[names[layer]] = output.shape

        hooks = [layer.register_forward_hook(record) for layer in names]
        try:
            with torch.no_grad():
                self._run(images)
        finally:
            for hook in hooks:
                hook.remove()
        return shapes


def _redo_in_float32(head: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """bf16 logits have three digits: too few to break ties, or for NLL."""
    with torch.autocast(output.device.type, enabled=False):
        return F.linear(inputs[0].float(), head.weight, head.bias)


@cache
def _compiled_run(device_type: str) -> Callable[[Network, Tensor], Tensor]:
    mode = "reduce-overhead" if device_type == "cuda" else "default"
    return torch.compile(Network._run, mode=mode, dynamic=False)
