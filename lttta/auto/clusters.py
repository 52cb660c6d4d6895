"""Images of one class stay close in the head's features, even where a shift misleads the head."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.auto.evidence import TINY
from lttta.auto.spectra import best_split
from lttta.auto.window import MASKED
from lttta.core.transfers import download

# With fewer, an image's neighbours are mostly of other classes.
IMAGES_A_CLASS = 3
# For features of length 1, and logits of deviation 1.
RIDGE, SHARPNESS = 2.0, 2.0
ROUNDS = 5
# A fit costs about as much as a small model's pass, so it serves this many images.
REFIT_EVERY = 16


class Fit(NamedTuple):
    """A linear map from features, less the centre and at length 1, to a vote for each class."""

    centre: Tensor
    weights: Tensor
    bias: Tensor
    strength: float


class Clusters(nn.Module):
    """Each image takes a vote on its class from the latest others, on the host.

    Args:
        change_t: The value of Student's t at which the logits show a new mix of classes.
        thrifty: Whether a fit serves until half of the images are new.
    """

    def __init__(self, change_t: float, thrifty: bool = False) -> None:
        super().__init__()
        self.change_t, self.thrifty = change_t, thrifty
        self.forget()

    def forget(self) -> None:
        self.features = self.logits = torch.zeros(0, dtype=torch.float32)
        self.fit: Fit | None = None
        self.unfitted = 0

    def keep_latest(self, count: int) -> None:
        first = max(0, len(self.logits) - count)
        self.features, self.logits, self.fit = self.features[first:], self.logits[first:], None

    def forward(
        self, features: Tensor, logits: Tensor, offset: Tensor, weight: float, most_images: int
    ) -> Tensor:
        """The votes, which are to be added to `logits - offset`."""
        self.features = torch.cat([self.features, features])[-most_images:]
        self.logits = torch.cat([self.logits, logits])[-most_images:]
        self.unfitted += len(logits)
        weight *= 1 - IMAGES_A_CLASS * len(offset) / len(self.logits)
        if weight <= 0:
            return torch.zeros_like(logits)
        serves = max(REFIT_EVERY, len(self.logits) // 2 * self.thrifty)
        if self.fit is not None and self.unfitted < serves:
            return self.fit.bias.addmm(F.normalize(features - self.fit.centre), self.fit.weights)
        self.fit, votes = _fit(self.features, self.logits - offset, weight, self.change_t)
        self.unfitted = 0
        return votes[-len(logits) :]

    def get_extra_state(self) -> dict[str, Any]:
        fit = self.fit and self.fit._asdict()
        return {
            "features": self.features,
            "logits": self.logits,
            "fit": fit,
            "unfitted": self.unfitted,
        }

    def set_extra_state(self, state: dict[str, Any]) -> None:
        state = download(state)
        self.features, self.logits = state["features"], state["logits"]
        self.fit, self.unfitted = state["fit"] and Fit(**state["fit"]), state["unfitted"]


def _fit(features: Tensor, logits: Tensor, weight: float, change_t: float) -> tuple[Fit, Tensor]:
    """Ridge regression from features to soft labels, and each image's votes from the others."""
    live = (logits.abs() < MASKED).all(0)
    logits = logits.where(live, 0)
    logits = (logits - logits.sum(1, keepdim=True) / live.sum().clamp(min=1)) * live
    varied = logits - logits.mean(0)
    spread = varied.std() + TINY
    unit = F.normalize(features - (centre := features.mean(0)))
    gram = unit @ unit.T
    gram.diagonal().add_(RIDGE)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky_ex(gram).L)
    others = (-RIDGE * inverse).fill_diagonal_(0)  # The hat matrix, less each image's own part.
    # The last layer to run may not be the classifier. Its features then do not explain the logits.
    explained = 1 - float(((others @ varied - varied) / spread).square().mean())
    # Votes that come from an earlier mix of classes would fight the present one.
    steady = not best_split((varied / spread).numpy(), change_t)
    strength = weight * explained if steady and explained > 1 / 3 else 0.0
    # The labels count each class alike. This stands for the classes that are really common.
    bias = strength * logits.mean(0) / 2
    votes = torch.zeros_like(logits)
    for _ in range(ROUNDS):
        labels = ((logits + votes) * (SHARPNESS / spread)).masked_fill(~live, -MASKED).softmax(1)
        labels = (labels - labels.mean(0)) / (labels.sum(0) + 2)
        labels = labels - labels.mean(1, keepdim=True)
        labels = labels * (strength * spread / (labels.std() + TINY))
        votes = others @ labels + bias
    return Fit(centre, unit.T @ (inverse @ labels), bias, strength), votes
