"""Statistics for each image, from the recent images whose spectra resemble its own."""

import math
from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.auto import reference
from lttta.core.network import Network
from lttta.core.parallel import Processes, at_least_float32
from lttta.core.statistics import Statistics, StreamNorm, is_frozen_batchnorm
from lttta.errors import require


class SimilarImages(Statistics):
    """Lets `auto`'s objectives normalize each image like similar recent ones.

    Any other pass uses the source's statistics.

    Args:
        early: The share of the norms, from the input on, that see a shift more than the classes.
        width: The mean squared difference of spectra at which a weight falls to 1/e.
        source_images: Against this many of the stream's images, the source keeps a quarter.
    """

    takes_reference = True

    def __init__(self, early: float, width: float, source_images: float) -> None:
        require("statistics.early", early, 0.01, 1)
        require("statistics.width", width, 0.01)
        require("statistics.source_images", source_images, 0.01)
        self.early = early
        self.width = width
        self.source_images = source_images

    def convert(self, norm: _BatchNorm, processes: Processes) -> StreamNorm:
        return GuidedNorm(norm, processes, self)

    def converts(self, layer: nn.Module) -> bool:
        return super().converts(layer) or is_frozen_batchnorm(layer)

    def measure(self, network: Network, images: Tensor) -> dict[str, Tensor]:
        return reference.measure(network, images, self.early)

    def match(self, network: Network, measured: Mapping[str, Tensor]) -> None:
        reference.insert_norms(network, measured)


class Guide:
    """What a bank tells a norm for one pass. Each tensor has a row for each image.

    Attributes:
        moments: The earlier images' and the source's part of the means and mean squares.
        mixing: How much each image of the pass counts for each. None if none does.
        strength: As in `scale_and_shift`.
        factors: The scale and the shift, in place of those three, if they are known beforehand.
        own: The images' own moments, which the norm leaves here.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.moments: Tensor | None = None
        self.mixing: Tensor | None = None
        self.strength = 1.0
        self.own: Tensor | None = None
        self.factors: Sequence[Tensor] = ()


class GuidedNorm(StreamNorm):
    """With an empty guide, it uses the source's statistics."""

    def __init__(self, norm: _BatchNorm, processes: Processes, settings: SimilarImages) -> None:
        super().__init__(norm, processes)
        self.settings, self.guide = settings, Guide()

    def normalize(self, features: Tensor) -> Tensor:
        guide, count = self.guide, self.processes.sharded
        factors, moments = guide.factors, guide.moments
        if moments is not None and guide.mixing is not None:
            own = image_moments(features)
            guide.own = self.processes.gather(own, count) if count else own
            # With `out`, autocast leaves it exact.
            moments = torch.addmm(moments, guide.mixing, guide.own, out=torch.empty_like(guide.own))
        if moments is not None:
            mean, square = moments.chunk(2, 1)
            factors = scale_and_shift(mean, square, self.eps, *self.affine(), guide.strength)
        if not factors:
            source = self.running_mean, self.running_var
            by_batch = source[0] is None
            return F.batch_norm(features, *source, self.weight, self.bias, by_batch, 0.0, self.eps)
        if count:
            factors = [each[self.processes.share(count)] for each in factors]
        shape = *features.shape[:2], *[1] * (features.ndim - 2)
        scale, shift = factors
        return shift.view(shape).addcmul(features, scale.view(shape)).to(features.dtype)

    def affine(self) -> tuple[Tensor, Tensor]:
        weight, bias = self.weight, self.bias
        return (
            torch.ones_like(self.running_var) if weight is None else weight,
            torch.zeros_like(self.running_mean) if bias is None else bias,
        )


def scale_and_shift(
    mean: Tensor, square: Tensor, eps: Tensor | float, weight: Tensor, bias: Tensor, strength: float
) -> tuple[Tensor, Tensor]:
    """A strength below 1 goes that part of the way from the identity, as a reference's norms do."""
    scale = square.addcmul(mean, mean, value=-1).relu_().add_(eps).rsqrt_().mul_(weight)
    if strength < 1:
        scale, mean = scale.pow_(strength), bias.to(mean.dtype).lerp(mean, strength)
    return scale, bias.addcmul(mean, scale, value=-1)


def image_moments(features: Tensor) -> Tensor:
    """Each image's mean and mean square in each channel."""
    values = at_least_float32(features).movedim(1, -1)
    if values.ndim == 4 and values.shape[1] >= 16:
        # Far quicker, and still thousands of values in a window. Rows add up quickest.
        values = values[:, 1::3]
        sums = torch.cat([values.sum(1).sum(1), (values * values).sum(1).sum(1)], 1)
        return sums.div_(values.shape[1] * values.shape[2])
    values = values.reshape(values.shape[0], -1, values.shape[-1])
    return torch.cat([values.sum(1), (values * values).sum(1)], 1).div_(values.shape[1])


def early_and_late(network: Network) -> tuple[list[GuidedNorm], list[GuidedNorm]]:
    """The norms that have statistics of their own and see one row an image, as they run."""
    layers = dict(network.model.named_modules())
    ran = (layers.get(name) for name, shape in network.shapes.items() if shape[:1] == (2,))
    norms = [each for each in ran if isinstance(each, GuidedNorm) and each.running_mean is not None]
    count = math.ceil(norms[0].settings.early * len(norms)) if norms else 0
    if norms:
        return norms[:count], norms[count:]
    early, late = reference.inserted(network)
    return cast(list[GuidedNorm], early), cast(list[GuidedNorm], late)
