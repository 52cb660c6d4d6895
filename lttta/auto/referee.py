"""How much the frozen model's prediction counts against the adapted one's."""

import torch
from torch import Tensor, nn

from lttta.auto.fading import LEAST_DOUBT, doubt, fade, ramp

WINDOW = 100
# The frozen model's least share rises between these rates of agreement. Models that mostly agree
# have met little shift, and their doubts are too alike to say which is the better.
LEAST_SHARE, AGREEMENT = (0.1, 0.55), (0.55, 0.72)
# The share of the images by which the frozen model may favour one class, before that is a doubt.
FAVOUR = 0.5
# A fallback lasts until the frozen share is down to this.
RECOVERED = 0.7


class Referee(nn.Module):
    """Wrong statistics make a model unsure, so the frozen share grows with the ratio of doubts."""

    doubts: Tensor
    agreed: Tensor
    favourites: Tensor
    fallen_back: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        # Fading sums: of images, then of the adapted and the frozen model's doubt.
        self.register_buffer("doubts", torch.zeros(3))
        # Likewise, of predictions that the two share.
        self.register_buffer("agreed", torch.zeros(2))
        # Likewise, of how much more the frozen model gave each class than a shallow pass did.
        self.register_buffer("favourites", torch.zeros(1 + classes))
        self.register_buffer("fallen_back", torch.tensor(False))

    def compare(self, adapted: Tensor, frozen: Tensor) -> None:
        fade(self.doubts, WINDOW, torch.stack([doubt(adapted), doubt(frozen)]))
        fade(self.agreed, WINDOW, (adapted.argmax(1) == frozen.argmax(1))[None])

    def compare_classes(self, shallow: Tensor, frozen: Tensor) -> None:
        """A shift can make the frozen model give one class for everything, with no doubt.

        So would a stream of that one class, but then a shallow pass gives it too.
        """
        fade(self.favourites, WINDOW, (frozen.softmax(1) - shallow.softmax(1)).T)

    def fade_by(self, kept: Tensor) -> None:
        for sums in (self.doubts, self.agreed, self.favourites):
            sums.mul_(kept)

    @property
    def agreement(self) -> Tensor:
        return (self.agreed[1] + 1e-9) / (self.agreed[0] + 1e-9)

    @property
    def frozen_share(self) -> float:
        if not self.doubts[0]:
            return 1.0
        adapted, frozen = self.doubts[1:] / self.doubts[0] + LEAST_DOUBT
        collapse = (self.favourites[1:].max() / self.doubts[0] - FAVOUR).relu()
        agreeing = ramp(self.agreement, AGREEMENT)
        least = LEAST_SHARE[0] + (LEAST_SHARE[1] - LEAST_SHARE[0]) * agreeing
        return float((1.5 * (adapted / (frozen + collapse)).log()).maximum(least).clamp(max=1))

    def falls_back(self, share: float) -> bool:
        """Whether the frozen model takes over entirely with this share, and had not already."""
        before = bool(self.fallen_back)
        self.fallen_back.fill_(share > RECOVERED if before else share == 1)
        return share == 1 and not before
