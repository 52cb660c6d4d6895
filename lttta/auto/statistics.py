"""Statistics for each image, from the recent images whose spectra resemble its own."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.auto import reference
from lttta.auto.recolouring import Recolouring
from lttta.auto.views import VIEWS
from lttta.core.network import Network
from lttta.core.parallel import Processes, at_least_float32
from lttta.core.statistics import Statistics, StreamNorm, is_frozen_batchnorm
from lttta.core.transfers import HostBuffers, rows_of, upload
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


class Group(NamedTuple):
    """Images that follow each other in a pass, and take the same view's statistics.

    Attributes:
        slots: Where the window has put them.
        likeness: Of each to the images in all the slots: for the early norms, and for the late
            ones if they follow the stream too.
        view: Whose statistics they take.
        keep: Whether their own moments are added first.
    """

    slots: np.ndarray
    likeness: list[np.ndarray]
    view: int = 0
    keep: bool = True


class Guide(NamedTuple):
    """What one norm needs for one group."""

    moments: Tensor  # Means and mean squares: a row for each slot, then the source's.
    weights: Tensor  # How much each row counts for each image of the group.
    slots: Tensor | None  # Where the images' own moments go, unless they are not to be kept.


class GuidedNorm(StreamNorm):
    def __init__(self, norm: _BatchNorm, processes: Processes, settings: SimilarImages) -> None:
        super().__init__(norm, processes)
        self.settings = settings
        self.guides: list[Guide] = []

    def normalize(self, features: Tensor) -> Tensor:
        if not self.guides:
            source = self.running_mean, self.running_var
            by_batch = self.running_mean is None
            return F.batch_norm(features, *source, self.weight, self.bias, by_batch, 0.0, self.eps)
        own, count = image_moments(at_least_float32(features)), self.processes.sharded
        own = self.processes.gather(own, count) if count else own
        groups, found = own.split_with_sizes([len(guide.weights) for guide in self.guides]), []
        with torch.autocast(features.device.type, enabled=False):
            for (moments, weights, slots), group in zip(self.guides, groups, strict=True):
                if slots is not None:
                    moments.index_copy_(0, slots, group)
                found.append(weights @ moments)
        both = torch.cat(found) if len(found) > 1 else found[0]
        mean, square = (both[self.processes.share(count)] if count else both).chunk(2, 1)
        return self.standardize(features, mean, square.addcmul(mean, mean, value=-1).relu_())


def image_moments(features: Tensor) -> Tensor:
    """Each image's mean and mean square in each channel."""
    if features.ndim == 4 and features.shape[2] >= 16:
        features = features[:, :, 1::3]  # Far quicker, and still thousands of values in a window.
    values = features.movedim(1, -1).reshape(len(features), -1, features.shape[1])
    return torch.cat([values.sum(1), (values * values).sum(1)], 1) / values.shape[1]


class StatisticsBank(HostBuffers):
    """The moments of the window's images and of their views, at every norm.

    Attributes:
        early: The norms that see a shift more than the classes.
        late: The rest, if they are to follow the stream at all.
        filled: For each view, and for the early and the late norms, the slots that hold moments.
    """

    filled: Tensor
    on_host = ("filled",)

    def __init__(self, network: Network, window: int, late: bool) -> None:
        super().__init__()
        self.early, self.late = early_and_late(network)
        self.late = self.late if late else []
        self.width = self.early[0].settings.width if self.early else math.inf
        for index, norm in enumerate(self.early + self.late):
            mean, variance = norm.running_mean, norm.running_var
            moments = mean.new_zeros(VIEWS, window + 1, 2 * len(mean))
            moments[:, -1] = torch.cat([mean, variance + mean**2])
            self.register_buffer(f"moments_{index}", moments)
        self.register_buffer("filled", torch.zeros(VIEWS, 2, window, dtype=torch.bool))
        after = self.early[0].act if self.early else None
        self.recolouring = after if isinstance(after, Recolouring) else None

    def clear(self, slots: np.ndarray) -> None:
        filled = self.filled.numpy()
        before = filled[0, 0].sum()
        filled[:, :, slots] = False
        if self.recolouring is not None:
            self.recolouring.fade(filled[0, 0].sum() / max(1, before))

    def wipe(self) -> None:
        """A weight of zero does not hide a NaN."""
        for buffer in self.buffers():
            buffer.copy_(buffer.nan_to_num(0, 0, 0))

    def distance(self) -> Tensor | float:
        """From the source's statistics to the window's at the first norm, in images' deviations."""
        if not self.early or (filled := self.filled.numpy()[0, 0]).sum() < 2:
            return 0.0
        moments, norm = rows_of(self.get_buffer("moments_0")[0, :-1], filled), self.early[0]
        mean, square = moments.chunk(2, 1)
        offset = mean - norm.running_mean
        power = (offset**2 + (square - mean**2).relu() + norm.eps) / (norm.running_var + norm.eps)
        gaps = torch.cat([offset.mean(0), power.mean(0).log()])
        deviations = torch.cat([offset.std(0), power.log().std(0)])
        # Capped, so that a few channels which hardly vary cannot decide it.
        return (gaps / (deviations + 1e-6)).square().clamp(max=9).mean().sqrt()

    def likeness(self, distances: np.ndarray) -> np.ndarray:
        """A Gaussian kernel. Its floor keeps products from becoming denormal, which is slow."""
        return np.exp(-np.minimum(distances / self.width, 20))

    @contextmanager
    def guiding(self, *groups: Group) -> Iterator[None]:
        """For one pass over those groups. With a recolouring, it takes only one."""
        for slots, likeness, view, keep in groups:
            depths = [self.early, self.late][: len(likeness)]
            filled, buffers = self.filled.numpy()[view], iter(self._buffers.values())
            filled[: len(depths), slots] |= keep
            for depth, norms in enumerate(filter(None, depths)):
                source_images, like = norms[0].settings.source_images, norms[0].running_mean
                weights = _weights(likeness[depth] * filled[depth], source_images)
                weights = upload(weights.to(like.dtype), like.device)
                own = upload(slots, like.device) if keep else None
                for norm in norms:
                    norm.guides.append(Guide(cast(Tensor, next(buffers))[view], weights, own))
        if self.recolouring is not None:
            (group,) = groups
            self.recolouring.view = group.view
            self.recolouring.processes = self.early[0].processes if group.keep else None
        try:
            yield
        finally:
            if self.recolouring is not None:
                self.recolouring.view, self.recolouring.processes = 0, None
            for norm in self.early + self.late:
                norm.guides.clear()


def _weights(likeness: np.ndarray, source_images: float) -> Tensor:
    """Shares for the slots, and in a last column for the source."""
    total = likeness.sum(1, keepdims=True) + 1e-12
    effective = total**2 / (np.square(likeness).sum(1, keepdims=True) + 1e-20)
    # Squared, since a little of the source's variance would swamp that of very faint images.
    source = (source_images / (source_images + effective)) ** 2
    return torch.from_numpy(np.hstack([likeness / total * (1 - source), source]))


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
