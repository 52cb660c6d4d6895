"""Statistics for each image, from the recent images that look as if they had the same shift."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.auto.fading import ramp
from lttta.core.network import Network
from lttta.core.parallel import Processes, at_least_float32
from lttta.core.statistics import Statistics, StreamNorm
from lttta.errors import require
from lttta.norms.batch import BatchNorm

BANDS = 8
# The kernel's width at the first and at the last norm. Early layers see the shift, and need close
# matches. Late layers see the class, and need many images.
WIDTHS = (0.3, 2.7)
# The source's statistics count as this many images.
SOURCE_IMAGES = 2
# In a shallow pass, the stream's share falls from all to nothing between these depths.
SHALLOW = (0.4, 0.8)
# The past fades faster once about this many latest images differ from it by more than this many
# variances, in some band.
LATEST, CHANGE = 16, 0.3


def spectra(images: Tensor) -> Tensor:
    """Each image's log power in rings of frequency, which shows its shift more than its class."""
    height, width = images.shape[2:]
    down, across = (torch.hann_window(side + 2, False)[1:-1].to(images) for side in (height, width))
    windowed = (images - images.mean((2, 3), True)) * (down[:, None] * across)
    waves = torch.fft.rfft2(windowed, norm="ortho")
    power = (waves.real.square() + waves.imag.square()).mean(1).flatten(1)
    radius = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))
    band = (radius.flatten() * 2**0.5 * BANDS).long().clamp(max=BANDS - 1)
    rings = F.normalize(F.one_hot(band, BANDS).to(images), p=1, dim=0)
    return (power @ rings + 1e-7).log()


def unlikeness(first: Tensor, second: Tensor) -> Tensor:
    """The mean squared difference between every pair of spectra."""
    return (first[:, None] - second).square().mean(2)


class Lookalikes(Statistics):
    """Normalizes each image like the recent images whose power spectra resemble its own.

    This holds for the predictions of the `Refereed` objective. Any other pass, such as one that
    trains, uses its batch's statistics.

    Args:
        groups: How many groups of similar images summarize the past.
        window: Over how many images the past fades.
        by_likeness: Whether similar images count for more. If not, only their age matters.
    """

    def __init__(self, groups: int = 48, window: int = 200, by_likeness: bool = True) -> None:
        require("statistics.groups", groups, 1, 1024)
        require("statistics.window", window, 1)
        self.groups = groups
        self.window = window
        self.by_likeness = by_likeness

    def convert(self, norm: _BatchNorm, processes: Processes) -> StreamNorm:
        return LookalikeNorm(norm, processes, self)


class Guide(NamedTuple):
    """What one norm needs for one batch. Columns stand for the groups, then the batch's images."""

    weights: Tensor  # How much each column counts for each image.
    trust: Tensor  # The stream's share against the source's, for each view and image.
    regrouping: Tensor  # How much each column counts for each group afterwards.
    moments: Tensor  # The groups' means and mean squares in each view, updated in place.


class LookalikeNorm(BatchNorm):
    def __init__(self, norm: _BatchNorm, processes: Processes, settings: Lookalikes) -> None:
        super().__init__(norm, processes)
        self.settings = settings
        self.guide: Guide | None = None

    def normalize(self, features: Tensor) -> Tensor:
        if self.guide is None:
            return super().normalize(features)
        weights, trust, regrouping, moments = self.guide
        count = len(moments) * len(weights)
        values = at_least_float32(features)
        squares, space = values.square(), list(range(2, features.ndim))
        own = torch.cat([each.mean(space) if space else each for each in (values, squares)], 1)
        if self.processes.sharded:
            own = self.processes.gather(own, count)
        with torch.autocast(features.device.type, enabled=False):
            known = torch.cat([moments, own.view(len(moments), len(weights), -1)], 1)
            mean, square = (weights @ known).chunk(2, 2)
            moments.copy_(regrouping @ known)
        variance = self.running_var.lerp((square - mean**2).relu(), trust)
        mean = self.running_mean.lerp(mean, trust)
        scale = (variance + self.eps).rsqrt() * (1 if self.weight is None else self.weight)
        shift = (0 if self.bias is None else self.bias) - mean * scale
        rows = self.processes.share(count) if self.processes.sharded else slice(None)
        spread = (rows, ..., *[None] * len(space))
        shift, scale = shift.flatten(0, 1)[spread], scale.flatten(0, 1)[spread]
        # Writing over the squares spares a large allocation in each layer.
        return torch.addcmul(shift, values, scale, out=squares).to(features.dtype)


class Album(nn.Module):
    """The past, as groups of similar images: each has a spectrum, a fading mass and moments."""

    centres: Tensor
    masses: Tensor
    moments: Tensor
    latest: Tensor

    def __init__(self, norms: list[LookalikeNorm], views: int) -> None:
        super().__init__()
        self.norms = norms
        self.settings = settings = norms[0].settings
        self.sizes = [2 * norm.num_features for norm in self.norms]
        zeros = norms[0].running_mean.new_zeros
        self.register_buffer("centres", zeros(settings.groups, BANDS))
        self.register_buffer("masses", zeros(settings.groups))
        self.register_buffer("moments", zeros(views, settings.groups, sum(self.sizes)))
        # Fading sums of the latest spectra's powers 0, 1 and 2.
        self.register_buffer("latest", zeros(3, BANDS))

    def admit(self, looks: Tensor, shallowness: Tensor, kept: Tensor) -> list[Guide]:
        """Take in a batch's spectra. Every view of it must then pass through `guiding`, once.

        Args:
            looks: The spectra.
            shallowness: For each view, how far deep norms keep the source's statistics, 0 to 1.
            kept: The share of the past that is kept, before it fades with age.
        """
        looks = looks if self.settings.by_likeness else torch.zeros_like(looks)
        faded = self.masses * kept * math.exp(max(-len(looks) / self.settings.window, -10))
        faded *= faded > 1e-6
        masses = torch.cat([faded, faded.new_ones(len(looks))])
        centres = torch.cat([self.centres, looks])
        depths = torch.arange(len(self.norms)).to(looks)[:, None, None] / len(self.norms)
        widths = WIDTHS[0] + (WIDTHS[1] - WIDTHS[0]) * depths
        # The floor keeps products from becoming denormal, which is slow on a CPU.
        likeness = (-unlikeness(looks, centres) / widths).clamp(min=-20).exp()
        weights = likeness * masses
        total = weights.sum(2, keepdim=True)
        effective = total**2 / (weights * likeness).sum(2, keepdim=True)
        kept = 1 - ramp(depths, SHALLOW) * shallowness[:, None]
        trust = (effective / (effective + SOURCE_IMAGES))[:, None] * kept[..., None]
        members = _merge(centres.cpu().double().numpy(), masses.cpu().double().numpy(), len(faded))
        shares = torch.from_numpy(members).to(masses) * masses
        regrouping = F.normalize(shares, p=1)
        self.masses.copy_(shares.sum(1))
        self.centres.copy_(regrouping @ centres)
        layers = zip(weights / total, trust, self.moments.split(self.sizes, 2), strict=True)
        return [Guide(each, share, regrouping, moments) for each, share, moments in layers]

    def stream_share(self, norm: nn.Module, shallowness: float) -> float:
        depth = self.norms.index(norm) / len(self.norms) if norm in self.norms else 0.0
        return 1 - float(ramp(torch.tensor(depth), SHALLOW)) * shallowness

    def outlasting(self, looks: Tensor) -> Tensor:
        """The share of the past that the latest spectra leave relevant: all, in a mixed stream."""
        looks = looks if self.settings.by_likeness else torch.zeros_like(looks)
        self.latest.mul_((1 - 1 / LATEST) ** len(looks))
        self.latest.add_(torch.stack([looks**power for power in range(3)]).sum(1))
        count, (mean, square) = self.latest[0, 0], self.latest[1:] / self.latest[0]
        past = F.normalize(self.masses, p=1, dim=0) @ self.centres
        distance = ((mean - past) ** 2 / (square - mean**2).clamp(min=0.01)).max()
        change = (distance - CHANGE).relu() * (count > LATEST / 2)
        return (-len(looks) * change / LATEST).clamp(min=-10).exp()

    @contextmanager
    def guiding(self, guides: list[Guide], views: slice) -> Iterator[None]:
        """For one pass over those views of the batch, one after another."""
        for norm, guide in zip(self.norms, guides, strict=True):
            norm.guide = guide._replace(trust=guide.trust[views], moments=guide.moments[views])
        try:
            yield
        finally:
            for norm in self.norms:
                norm.guide = None


def _merge(centres: np.ndarray, masses: np.ndarray, groups: int) -> np.ndarray:
    """Which columns form each group, after joining the cheapest pairs by Ward's criterion."""
    centres, masses = centres.copy(), masses + 1e-12
    members = np.eye(len(masses))
    distances = np.square(centres[:, None] - centres).sum(2)
    # Among equally alike pairs, the lightest go first: that keeps the old apart from the new.
    costs = (distances + 1e-3) / (1 / masses[:, None] + 1 / masses)
    np.fill_diagonal(costs, np.inf)
    alive = np.ones(len(masses), bool)
    for _ in range(len(masses) - groups):
        kept, gone = divmod(int(costs.argmin()), len(masses))
        masses[kept] += masses[gone]
        centres[kept] += (centres[gone] - centres[kept]) * masses[gone] / masses[kept]
        members[kept] += members[gone]
        alive[gone] = False
        cost = (np.square(centres - centres[kept]).sum(1) + 1e-3) / (1 / masses + 1 / masses[kept])
        costs[kept] = costs[:, kept] = np.where(alive, cost, np.inf)
        costs[gone] = costs[:, gone] = costs[kept, kept] = np.inf
    return members[alive]


def norms_in_order(network: Network) -> list[LookalikeNorm]:
    """The norms as they run. One that has no statistics of its own stays on the batch's."""
    layers = dict(network.model.named_modules())
    norms = (layers.get(name) for name, shape in network.shapes.items() if shape[:1] == (2,))
    return [n for n in norms if isinstance(n, LookalikeNorm) and n.running_mean is not None]
