"""Instance-aware batch normalization, from NOTE (Gong et al., 2022)."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.core.parallel import Processes, at_least_float32
from lttta.core.statistics import Statistics, StreamNorm
from lttta.errors import InputError, option, require


class InstanceAware(Statistics):
    """Corrects the reference statistics for each image that lies too far from them.

    Args:
        tolerance: How many standard errors an image may deviate before it is corrected.
        momentum: How far each training pass moves the running statistics.
    """

    def __init__(self, tolerance: float = 4.0, momentum: float = 0.01) -> None:
        require("statistics.tolerance", tolerance, 0)
        require("statistics.momentum", momentum, 0, 1)
        self.tolerance = tolerance
        self.momentum = momentum

    def convert(self, norm: _BatchNorm, processes: Processes) -> StreamNorm:
        return InstanceAwareNorm(norm, processes, self.tolerance, self.momentum)

    def install(self, model: nn.Module, processes: Processes) -> None:
        layers = model.modules()
        norms = [layer for layer in layers if isinstance(layer, _BatchNorm | StreamNorm)]
        if not norms or any(norm.running_mean is None for norm in norms):
            raise InputError(
                "Instance-aware statistics need BatchNorm layers with running statistics, which "
                f"this model lacks. Use a method such as {option('method', 'roid')}."
            )
        super().install(model, processes)


class InstanceAwareNorm(StreamNorm):
    """The reference is the batch in a pass that trains, and the running statistics otherwise."""

    stateful = True

    def __init__(
        self, norm: _BatchNorm, processes: Processes, tolerance: float, momentum: float
    ) -> None:
        super().__init__(norm, processes)
        self.tolerance = tolerance
        self.momentum = momentum

    def normalize(self, features: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        if torch.is_grad_enabled():
            mean, variance, count = self.processes.moments(features)
            if count > 1:
                variance = variance * (count / (count - 1))
            self.running_mean.lerp_(mean.detach(), self.momentum)
            self.running_var.lerp_(variance.detach(), self.momentum)
        positions = features[0, 0].numel()
        if positions > 1:
            own_variance, own_mean = torch.var_mean(
                at_least_float32(features), list(range(2, features.ndim))
            )
            spread = variance + self.eps
            mean_margin = self.tolerance * (spread / positions).sqrt()
            variance_margin = self.tolerance * spread * (2 / (positions - 1)) ** 0.5
            mean = mean + _shrink(own_mean - mean, mean_margin)
            variance = (variance + _shrink(own_variance - variance, variance_margin)).relu()
        return self.standardize(features, mean, variance)


def _shrink(difference: Tensor, margin: Tensor) -> Tensor:
    return difference.sign() * (difference.abs() - margin).relu()
