"""Running a model as far as its first BatchNorm."""

from contextlib import nullcontext, suppress
from typing import NamedTuple

from torch import Tensor, nn

from lttta.core.network import Network


class Stem(NamedTuple):
    """What enters the first convolution, what leaves it, and what enters the first norm."""

    convolution: nn.Conv2d
    entering: Tensor
    leaving: Tensor
    at_norm: Tensor | None = None


class _FarEnough(Exception):
    """Spares the rest of a pass."""


def run_stem(frozen: Network, images: Tensor) -> Stem | None:
    layers = [frozen.model.get_submodule(name) for name in frozen.shapes]
    convolution = next((layer for layer in layers if isinstance(layer, nn.Conv2d)), None)
    if convolution is None or convolution.in_channels != 3:
        return None
    seen: list[Tensor] = []
    norm = frozen.first_norm()

    def at_convolution(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        seen[:] = seen or [each.to(images, copy=True) for each in (inputs[0], output)]
        if norm is None:
            raise _FarEnough

    def at_norm(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen.append(inputs[0].to(images))
        raise _FarEnough

    with (
        convolution.register_forward_hook(at_convolution),
        norm.register_forward_pre_hook(at_norm) if norm else nullcontext(),
        suppress(_FarEnough),
    ):
        frozen.eagerly(images)
    return Stem(convolution, *seen) if len(seen) > 1 else None  # A norm may come first.
