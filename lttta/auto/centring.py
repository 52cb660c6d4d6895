"""Taking a shift out of the logits themselves, which needs no statistics of the model's own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lttta.auto.clusters import IMAGES_A_CLASS, Clusters
from lttta.auto.evidence import TINY
from lttta.auto.window import MASKED, Window


class Centring(nn.Module):
    """Subtracts an offset from each class's logit, scales it, and adds the clusters' votes."""

    def __init__(
        self, classes: int, window: int, cluster_weight: float, clusters: Clusters
    ) -> None:
        super().__init__()
        self.offset = torch.zeros(classes, dtype=torch.float32)
        self.scale, self.lean = torch.ones_like(self.offset), 0.0
        self.cluster_weight = cluster_weight * (window > IMAGES_A_CLASS * classes)
        self.clusters = clusters

    def measure(self, window: Window, frozen_share: float, lean: float, all_rare: bool) -> None:
        """The offset is the controls' mean.

        Args:
            frozen_share: Of the logits to be centred. The rest are under the early statistics.
            lean: The frozen model's. The less it leans, the less its head needs the clusters.
            all_rare: Whether no class is common, so that whatever sets one apart is the shift's.
                The offset is then the images' own mean, and the deviations are evened out.
        """
        (frozen,), (early,), (less_controls,) = map(window.of, ("frozen", "early", "control"))
        offset = (1 - frozen_share) * early.mean(0) + frozen_share * frozen.mean(0)
        variances = (frozen if frozen_share > 0.5 else early).var(0) + TINY
        scale = np.sqrt(2 / (1 + variances / variances.mean()))
        self.offset = torch.from_numpy(offset if all_rare else offset - less_controls.mean(0))
        self.scale, self.lean = torch.from_numpy(scale if all_rare else np.ones_like(scale)), lean

    def forward(self, logits: Tensor, features: Tensor, most_images: int) -> Tensor:
        # In NumPy, whose small steps take a fraction of torch's time.
        values = logits.numpy()
        values = values - np.where(np.abs(values) < MASKED, values, 0).mean(1, keepdims=True)
        centred = torch.from_numpy((values - self.offset.numpy()) * self.scale.numpy())
        if self.cluster_weight:
            features, logits = features.float().nan_to_num(0, 0, 0), torch.from_numpy(values)
            weight = self.cluster_weight * min(1, self.lean**2)
            centred += self.clusters(features, logits.float(), self.offset, weight, most_images)
        return centred

    def get_extra_state(self) -> dict[str, Any]:
        return {"offset": self.offset, "scale": self.scale, "lean": self.lean}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.offset, self.scale, self.lean = (
            state["offset"].cpu(),
            state["scale"].cpu(),
            state["lean"],
        )
