"""The moments of the window's images at every norm, and the statistics that a pass takes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, product
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from lttta.auto.recolouring import Recolouring
from lttta.auto.statistics import GuidedNorm, scale_and_shift
from lttta.auto.views import VIEWS
from lttta.core.transfers import HostBuffers, rows_of, upload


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


class StatisticsBank(HostBuffers):
    """Holds the moments of the window's images and of their views.

    Attributes:
        early: The norms that see a shift more than the classes.
        late: The rest, if they are to follow the stream at all.
        strength: The share of the way that each norm goes towards the stream's statistics.
        moments: For each view and slot, each norm's means and mean squares in turn.
        source: The source's, likewise.
        filled: For each view, and for the early and the late norms, the slots that hold moments.
        columns: Where the early norms' means are in a row, then where their mean squares are.
    """

    moments: Tensor
    source: Tensor
    filled: Tensor
    columns: Tensor
    eps: Tensor
    on_host = ("filled",)

    def __init__(
        self, window: int, early: list[GuidedNorm], late: list[GuidedNorm], strength: float = 1
    ) -> None:
        super().__init__()
        self.early, self.late, self.strength = early, late, strength
        self.width = self.early[0].settings.width if self.early else math.inf
        self.register_buffer("filled", torch.zeros(VIEWS, 2, window, dtype=torch.bool))
        after = self.early[0].act if self.early else None
        self.recolouring = after if isinstance(after, Recolouring) else None
        if not self.early:
            return
        norms = self.early + self.late
        source = torch.cat(
            [torch.cat([n.running_mean, n.running_var + n.running_mean**2]) for n in norms]
        )
        self.register_buffer("moments", source.new_zeros(VIEWS, window, len(source)))
        self.register_buffer("source", source, persistent=False)
        self.widths = [[2 * len(n.running_mean) for n in each] for each in (self.early, self.late)]
        columns = torch.arange(sum(self.widths[0]), device=source.device).split(self.widths[0])
        columns = torch.cat([each.view(2, -1) for each in columns], 1)
        self.register_buffer("columns", columns.flatten(), persistent=False)
        eps = torch.cat([torch.full_like(norm.running_var, norm.eps) for norm in self.early])
        self.register_buffer("eps", eps, persistent=False)

    def clear(self, slots: np.ndarray) -> None:
        filled = self.filled.numpy()
        before = filled[0, 0].sum()
        filled[:, :, slots] = False
        if self.recolouring is not None:
            self.recolouring.fade(filled[0, 0].sum() / max(1, before))

    def wipe(self) -> None:
        """A weight of zero does not hide a NaN."""
        if self.early:
            self.moments.nan_to_num_(0, 0, 0)

    def distance(self) -> Tensor | float:
        """From the source's statistics to the window's at the first norm, in images' deviations."""
        if not self.early or (filled := self.filled.numpy()[0, 0]).sum() < 2:
            return 0.0
        norm = self.early[0]
        mean, square = rows_of(self.moments[0, :, : self.widths[0][0]], filled).chunk(2, 1)
        offset = mean - norm.running_mean
        power = (offset**2 + (square - mean**2).relu() + norm.eps) / (norm.running_var + norm.eps)
        gaps = torch.cat([offset.mean(0), power.mean(0).log()])
        deviations = torch.cat([offset.std(0), power.log().std(0)])
        # Capped, so that a few channels which hardly vary cannot decide it.
        return (gaps / (deviations + 1e-6)).square().clamp(max=9).mean().sqrt()

    def likeness(self, distances: np.ndarray) -> np.ndarray:
        """A Gaussian kernel. Its floor keeps products from becoming denormal, which is slow."""
        return np.exp(-np.minimum(distances / self.width, 20))

    @property
    def stocked(self) -> bool:
        """Whether it holds enough images for their statistics to serve others too."""
        held = self.filled.numpy()[0, 0]
        return bool(8 * np.count_nonzero(held) >= len(held))

    @contextmanager
    def guiding(self, *groups: Group) -> Iterator[None]:
        """For one pass over those groups. With a recolouring, it takes only one."""
        depths = [self.early, self.late][: len(groups[0].likeness)]
        norms = [norm for norms in depths for norm in norms]
        if self.recolouring is not None:
            (group,) = groups
            self.recolouring.view = group.view
            self.recolouring.processes = self.early[0].processes if group.keep else None
        try:
            for depth in range(len(list(filter(None, depths)))):
                self._guide(groups, depth)
            yield
            if norms and any(group.keep for group in groups):
                self._keep(groups, norms)
        finally:
            if self.recolouring is not None:
                self.recolouring.view, self.recolouring.processes = 0, None
            for norm in norms:
                norm.guide.clear()

    def _guide(self, groups: Sequence[Group], depth: int) -> None:
        """Give the early or the late norms all that is known of their statistics beforehand."""
        filled = self.filled.numpy()[:, depth]
        for group in groups:
            filled[group.view, group.slots] |= group.keep
        likeness = np.concatenate([group.likeness[depth] * filled[group.view] for group in groups])
        weights = _weights(likeness, self.early[0].settings.source_images)
        within = _take_own(weights, groups)
        norms, widths = (self.early, self.late)[depth], self.widths[depth]
        sizes = [sum(each) for each in self.widths]
        moments, source = (
            t.split_with_sizes(sizes, -1)[depth] for t in (self.moments, self.source)
        )
        uploaded = self._upload(weights)
        shares = uploaded[:, :-1].split_with_sizes([len(group.slots) for group in groups])
        past = torch.cat([share @ moments[g.view] for g, share in zip(groups, shares, strict=True)])
        past.addcmul_(uploaded[:, -1:], source)
        if within is None and not depth:
            self._settle(past)
            return
        mixing = None if within is None else self._upload(within)
        for norm, own in zip(norms, past.split_with_sizes(widths, 1), strict=True):
            norm.guide.moments, norm.guide.mixing, norm.guide.strength = own, mixing, self.strength

    def _settle(self, moments: Tensor) -> None:
        """With no moments to add, all the early norms' factors come at once, which is quicker."""
        mean, square = moments.index_select(1, self.columns).chunk(2, 1)
        weight, bias = map(torch.cat, zip(*(norm.affine() for norm in self.early), strict=True))
        sizes = [width // 2 for width in self.widths[0]]
        factors = scale_and_shift(mean, square, self.eps, weight, bias, self.strength)
        pieces = (each.split_with_sizes(sizes, 1) for each in factors)
        for norm, *own in zip(self.early, *pieces, strict=True):
            norm.guide.factors = own

    def _keep(self, groups: Sequence[Group], norms: list[GuidedNorm]) -> None:
        """A norm that did not run keeps the moments that were expected of it."""
        guides = [norm.guide for norm in norms]
        found = [cast(Tensor, each.moments) if each.own is None else each.own for each in guides]
        pieces = torch.cat(found, 1).split_with_sizes([len(group.slots) for group in groups])
        for (slots, _, view, keep), own in zip(groups, pieces, strict=True):
            if keep:
                self.moments[view, :, : own.shape[1]].index_copy_(0, upload(slots, own.device), own)

    def _upload(self, weights: np.ndarray) -> Tensor:
        return upload(torch.from_numpy(weights).to(self.moments.dtype), self.moments.device)


def _weights(likeness: np.ndarray, source_images: float) -> np.ndarray:
    """Shares for the slots, and in a last column for the source."""
    total = likeness.sum(1, keepdims=True) + 1e-12
    effective = total**2 / (np.square(likeness).sum(1, keepdims=True) + 1e-20)
    effective *= np.minimum(total, 1)  # An image that is not kept may be like none that are.
    # Squared, since a little of the source's variance would swamp that of very faint images.
    source = (source_images / (source_images + effective)) ** 2
    return np.concatenate([likeness / total * (1 - source), source], 1)


def _take_own(weights: np.ndarray, groups: Sequence[Group]) -> np.ndarray | None:
    """Move the shares of the pass's own images into a matrix over its rows, if any are kept."""
    if not any(group.keep for group in groups):
        return None
    within = np.zeros((len(weights), len(weights)), weights.dtype)
    ends = accumulate(len(group.slots) for group in groups)
    rows = [slice(end - len(group.slots), end) for group, end in zip(groups, ends, strict=True)]
    for (giver, given), (taker, taken) in product(zip(groups, rows, strict=True), repeat=2):
        if giver.keep and giver.view == taker.view:
            within[taken, given] = weights[taken, giver.slots]
            weights[taken, giver.slots] = 0
    return within
