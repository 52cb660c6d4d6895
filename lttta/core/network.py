"""A classifier as objectives see it: images in [0, 1] go in, full-precision logits come out."""

from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.core.copying import copy_model
from lttta.core.features import pooled
from lttta.core.parallel import Processes
from lttta.core.source import Source
from lttta.core.squeezing import KeepBatchDimension
from lttta.core.transfers import upload
from lttta.core.winograd import Winograd

# Adapters are hooks. Unless dynamo guards those, a graph traced for the anchor serves the student
# too. Each network of each adapted model may then need a graph of its own.
COMPILING = {"skip_nnmodule_hook_guards": False, "recompile_limit": 64}


class Network(nn.Module):
    """Takes over `source.model`, and adds its ends, precision, sharding and compilation.

    Attributes:
        shapes: The output shape of each layer on two images, in the order in which layers finish.
        logits_shape: Of one image's logits: the choices, then the decisions if there are several.
        exact: The names of the layers whose output is not bf16.
        head: The name of the layer that makes the logits.
        squeezes: Whether the model drops the batch's dimension when there is one image.
        takes_one_image: Whether the model can predict a batch of one at all.
        independent: Whether an image's logits are the same in any batch.
        changed: Whether its weights differ from the source model's before the stream.
        winograd: What takes over its wide convolutions, where that pays.
        passes: The forward and backward passes so far, shared with every twin.
    """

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
        self.winograd: Winograd | None = None
        self.changed = False
        self.squeezes = False
        self.ends = source.ends(image_size).to(self.dtype)
        self.to(device, self.dtype)
        blank = torch.zeros(2, 3, *image_size).to(device, self.dtype)
        self.shapes = self._choose_layout(blank)
        self.squeezes = not self._predicts(blank[:1])
        self.takes_one_image = not self.squeezes or self._predicts(blank[:1])
        layers = dict(self.model.named_modules())
        # A norm without running statistics looks at the whole batch, even in a frozen model.
        self.independent = self.takes_one_image and not any(
            isinstance(layer, _BatchNorm) and layer.running_mean is None
            for layer in layers.values()
        )
        weighted = [name for name in self.shapes if isinstance(layers[name], nn.Linear | nn.Conv2d)]
        self.head = weighted[-1] if weighted else None
        if self.bf16 and self.head is not None and type(layers[self.head]) is nn.Linear:
            layers[self.head].register_forward_hook(_redo_in_float32)

    def forward(self, images: Tensor) -> Tensor:
        """The logits of a whole batch, of which each process computes a share."""
        self.passes["forwards"] += 1
        if not self._shards(len(images)):
            return self.alone(images)
        self.processes.sharded = len(images)
        try:
            with self.winograd or nullcontext():
                logits = self.eagerly(images[self.processes.share(len(images))])
        finally:
            self.processes.sharded = 0
        return self.processes.gather(logits, len(images))

    def with_features(self, images: Tensor) -> Tensor:
        """The logits of a whole batch, with the head's features in further columns."""
        if self.head is None:
            return self(images)
        head, count = self.model.get_submodule(self.head), len(images)
        inputs: list[Tensor] = []
        with head.register_forward_pre_hook(lambda _, given: inputs.extend(given[:1])):
            logits = self(images)
        if not self._shards(count):
            return torch.cat([logits, pooled(head, inputs, logits)], 1)
        own = pooled(head, inputs, logits[self.processes.share(count)])
        return torch.cat([logits, self.processes.gather(own, count)], 1)

    def _shards(self, count: int) -> bool:
        return self.independent and 1 < self.processes.size <= count

    def alone(self, images: Tensor) -> Tensor:
        """The logits of a batch that this process handles by itself. The pass is not counted."""
        # Only the usual shape is compiled, so a short last batch never compiles again.
        if images.shape == self.compiled_shape:
            images = images.contiguous(memory_format=self.layout)
            with torch._dynamo.config.patch(COMPILING):
                return _compiled(self.device.type)(self, images).clone()
        with self.winograd or nullcontext():
            return self.eagerly(images)

    def scaled(self, images: Tensor) -> Tensor:
        """Images given as uint8 or in [0, 1], as a pass takes them."""
        images = images.detach()
        # Floats are cast first, since not every GPU has float64.
        images = upload(
            images.to(self.dtype) if images.is_floating_point() else images, self.device
        )
        # A copy, since autograd cannot keep a tensor that was made in inference mode.
        copied = images.to(self.dtype, copy=True).contiguous()
        return copied.div_(255) if images.dtype == torch.uint8 else copied

    @torch.no_grad()
    def classify(self, images: Tensor) -> Tensor:
        """Each image's class, on the host. The pass is not counted."""
        return self.alone(self.scaled(images)).argmax(1).cpu()

    def first_norm(self) -> _BatchNorm | None:
        """The first BatchNorm to run, of those with running statistics."""
        layers = (self.model.get_submodule(name) for name in self.shapes)
        norms = (layer for layer in layers if isinstance(layer, _BatchNorm))
        return next((norm for norm in norms if norm.running_mean is not None), None)

    def twin(self) -> "Network":
        """Another network on the same weights, whose parameters can be pointed elsewhere."""
        shared: dict[int, Any] = {id(self.passes): self.passes}
        for parameter in self.parameters():
            shared[id(parameter)] = nn.Parameter(parameter.detach(), requires_grad=False)
        return copy_model(self, shared)

    def place(self) -> None:
        """Move newly added layers to this network's device, precision and memory layout."""
        self.to(self.device, self.dtype).eval()
        for parameter in self.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=self.layout)

    def eagerly(self, images: Tensor) -> Tensor:
        """A pass that is neither compiled, shared out nor counted."""
        inputs = self.ends.before(images)
        # Autocast's cache would keep serving the weights from before an update.
        with (
            torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False),
            KeepBatchDimension() if self.squeezes else nullcontext(),
        ):
            output = self.model(inputs.contiguous(memory_format=self.layout))
        return self.ends.after(output, images)

    @torch.no_grad()
    def _predicts(self, image: Tensor) -> bool:
        try:
            return self.eagerly(image).shape == (1, *self.logits_shape)
        except (RuntimeError, ValueError, IndexError):
            return False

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
        self.exact: set[str] = set()

        def record(layer: nn.Module, inputs: Any, output: Any) -> None:
            if isinstance(output, Tensor):
                shapes[names[layer]] = output.shape
                if output.dtype != torch.bfloat16:
                    self.exact.add(names[layer])

        hooks = [layer.register_forward_hook(record) for layer in names]
        try:
            with torch.no_grad():
                self.logits_shape = self.eagerly(images).shape[1:]
        finally:
            for hook in hooks:
                hook.remove()
        return shapes


def _redo_in_float32(head: nn.Linear, inputs: tuple[Tensor], output: Tensor) -> Tensor:
    """bf16 logits have three digits: too few to break ties, or for NLL."""
    with torch.autocast(output.device.type, enabled=False):
        return F.linear(inputs[0].float(), head.weight, head.bias)


@cache
def _compiled(device_type: str) -> Callable[[Network, Tensor], Tensor]:
    mode = "reduce-overhead" if device_type == "cuda" else "default"
    return torch.compile(Network.eagerly, mode=mode, dynamic=False)
