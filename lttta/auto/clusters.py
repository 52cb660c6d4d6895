"""Images of one class stay close in the head's features, even where a shift misleads the head."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.auto.evidence import TINY
from lttta.auto.window import MASKED
from lttta.core.transfers import download

# With fewer, an image's neighbours are mostly of other classes.
IMAGES_A_CLASS = 4
# For features of length 1, and logits of deviation 1.
RIDGE, SHARPNESS = 2.0, 3.0
ROUNDS = 5
# A fit costs about as much as a small model's pass, so it serves this many images.
REFIT_EVERY = 16


class Clusters(nn.Module):
    """Ridge regression from features to soft labels, each image's from the other images alone.

    Attributes:
        most_share: The fit's share of the logits approaches this as images gather.
        memory: The latest images' features and logits, and the last fit. It stays on the host.
    """

    def __init__(self, most_share: float) -> None:
        super().__init__()
        self.most_share = most_share
        self.memory: dict[str, Any] = {}

    def keep(self, count: int) -> None:
        """Forget the fit, and all but that many of the latest images."""
        names = ("features", "logits") if self.memory and count else ()
        self.memory = {name: self.memory[name][-count:] for name in names}

    def forward(self, features: Tensor, logits: Tensor, offset: Tensor, most_images: int) -> Tensor:
        """What to add to `logits - offset`."""
        memory, change = self.memory, torch.zeros_like(logits)
        for name, new in (("features", features), ("logits", logits)):
            memory[name] = torch.cat([memory.get(name, new[:0]), new])[-most_images:]
        share = self.most_share * (1 - IMAGES_A_CLASS * len(offset) / len(memory["logits"]))
        if share <= 0 or not features.any():
            return change
        held = memory["logits"] - offset
        live = (held.abs() < MASKED).all(0)
        held = held[:, live] - held[:, live].mean(1, keepdim=True)
        held = held - (mean := held.mean(0))
        memory["unfitted"] = memory.get("unfitted", REFIT_EVERY) + len(logits)
        if memory["unfitted"] >= REFIT_EVERY or not torch.equal(live, memory["live"]):
            centre = memory["features"].mean(0)
            fitted, weights = _fit(F.normalize(memory["features"] - centre), held, mean, share)
            memory.update(unfitted=0, live=live, centre=centre, weights=weights)
        else:
            fitted = F.normalize(features - memory["centre"]) @ memory["weights"]
        change[:, live] = share * (fitted[-len(logits) :] - held[-len(logits) :])
        return change

    def get_extra_state(self) -> dict[str, Any]:
        return dict(self.memory)

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.memory = download(state)


def _fit(features: Tensor, logits: Tensor, mean: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Fitted logits, as spread as the given ones, and the weights that give them for new images.

    Both are about the `mean`, which stays: the stream may really hold few classes.
    """
    gram, spread = features @ features.T, logits.std() + TINY
    gram.diagonal().add_(RIDGE)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky_ex(gram).L)
    others = (-RIDGE * inverse).fill_diagonal_(0)  # The hat matrix, less each image's own part.
    fitted = logits
    for _ in range(ROUNDS):
        labels = ((logits.lerp(fitted, share) + mean) * (SHARPNESS / spread)).softmax(1)
        # Each class counts alike, unless hardly any image has it.
        labels = (labels - labels.mean(0)) / (labels.sum(0) + 2)
        labels = labels - labels.mean(1, keepdim=True)
        fitted = others @ labels
        fitted = fitted * (scale := spread / (fitted.std() + TINY))
    return fitted, features.T @ (inverse @ labels) * scale
