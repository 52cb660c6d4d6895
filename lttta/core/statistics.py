"""Replacing a model's BatchNorm layers, under their own parameter names."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.core.network import Network
from lttta.core.parallel import Processes
from lttta.errors import InputError, option


class StreamNorm(nn.Module):
    """Stands in for a BatchNorm, with its weight, bias and running statistics."""

    # Whether the buffers change with the stream, and so must be saved and reset.
    stateful = False
    weight: Tensor | None
    bias: Tensor | None
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, norm: _BatchNorm, processes: Processes) -> None:
        super().__init__()
        self.processes = processes
        self.eps = getattr(norm, "eps", 1e-5)
        self.num_features = getattr(norm, "num_features", None) or len(norm.running_mean)  # type: ignore[arg-type]
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            value = getattr(norm, name, None)
            trains = isinstance(value, nn.Parameter)
            (self.register_parameter if trains else self.register_buffer)(name, value)
        # timm fuses the activation into its norms.
        self.act = getattr(norm, "act", None)

    def forward(self, features: Tensor) -> Tensor:
        features = self.normalize(features)
        return features if self.act is None else self.act(features)

    def normalize(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def standardize(self, features: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """Apply statistics, shaped (channels,) or (images, channels), then weight and bias."""
        scale = (variance + self.eps).rsqrt()
        if self.weight is not None:
            scale = scale * self.weight
        shift = -mean * scale if self.bias is None else self.bias - mean * scale
        spread = (..., *[None] * (features.ndim - 2))
        return shift[spread].addcmul(features, scale[spread]).to(features.dtype)


NORM_LAYERS = (StreamNorm, _BatchNorm, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


def is_frozen_batchnorm(layer: nn.Module) -> bool:
    """As in detection backbones. Each library has a class of its own."""
    buffers = {"weight", "bias", "running_mean", "running_var"}
    return "FrozenBatchNorm" in type(layer).__name__ and buffers <= set(layer._buffers)


def has_running_statistics(layer: nn.Module) -> bool:
    usual = isinstance(layer, _BatchNorm) and layer.running_mean is not None
    return usual or is_frozen_batchnorm(layer)


class Statistics(ABC):
    """A choice of statistics. With none, BatchNorm keeps the source's."""

    # Whether a prediction is sound only in a large batch of mixed classes.
    needs_mixed_batches = False
    # Whether it has a use for reference images, through `measure` and `match`.
    takes_reference = False

    @abstractmethod
    def convert(self, norm: _BatchNorm, processes: Processes) -> StreamNorm:
        """The layer that replaces one BatchNorm."""

    def converts(self, layer: nn.Module) -> bool:
        return isinstance(layer, _BatchNorm)

    def measure(self, network: Network, images: Tensor) -> dict[str, Tensor]:
        """All that is kept of the reference images."""
        raise NotImplementedError

    def match(self, network: Network, measured: Mapping[str, Tensor]) -> None:
        """Make use of what `measure` gave, before the norms are converted."""
        raise NotImplementedError

    def install(self, model: nn.Module, processes: Processes) -> None:
        converted: dict[nn.Module, StreamNorm] = {}
        for name, layer in list(model.named_modules(remove_duplicate=False)):
            if not self.converts(layer):
                continue
            known = type(layer).forward.__module__.startswith(("torch.", "timm."))
            if not known and not is_frozen_batchnorm(layer):
                raise InputError(
                    f"{name} is a {type(layer).__name__} with a forward of its own, so its "
                    "statistics cannot be replaced. Use torch's BatchNorm there, or keep the "
                    f"source's statistics with {option('model.statistics', None)}."
                )
            if layer not in converted:
                converted[layer] = self.convert(layer, processes)
            model.set_submodule(name, converted[layer])
