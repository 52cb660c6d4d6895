"""Taking a shift out of the logits themselves, which needs no statistics of the model's own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lttta.auto.clusters import Clusters
from lttta.auto.evidence import TINY
from lttta.auto.window import MASKED, Window


class Centring(nn.Module):
    """Subtracts an offset from each class's logit, scales it, and lets the clusters correct it."""

    def __init__(self, classes: int, cluster_share: float) -> None:
        super().__init__()
        self.offset = torch.zeros(classes, dtype=torch.float32)
        self.scale = torch.ones_like(self.offset)
        self.clusters = Clusters(cluster_share)

    def measure(self, window: Window, frozen_share: float, all_rare: bool) -> None:
        """For a blend of the frozen logits, by that share, with those of the early statistics.

        The offset is the controls' mean. If all classes are rare, whatever sets one apart is the
        shift's. The offset is then the images' own mean, and the deviations are evened out.
        """
        (frozen,), (early,), (losses,) = map(window.of, ("frozen", "early", "control"))
        offset = (1 - frozen_share) * early.mean(0) + frozen_share * frozen.mean(0)
        variances = (frozen if frozen_share == 1 else early).var(0) + TINY
        scale = np.sqrt(2 / (1 + variances / variances.mean()))
        self.offset = torch.from_numpy(offset if all_rare else offset - losses.mean(0))
        self.scale = torch.from_numpy(scale if all_rare else np.ones_like(scale))

    def forward(self, logits: Tensor, features: Tensor, most_images: int) -> Tensor:
        logits = logits - logits.where(logits.abs() < MASKED, 0).mean(1, keepdim=True)
        change = self.clusters(features.float(), logits.float(), self.offset, most_images)
        return ((logits - self.offset) * self.scale + change).to(logits.dtype)

    def get_extra_state(self) -> dict[str, Tensor]:
        return {"offset": self.offset, "scale": self.scale}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.offset, self.scale = state["offset"].cpu(), state["scale"].cpu()
