"""Whether the deep norms should follow the stream, or keep the source's statistics."""

import torch
from torch import Tensor, nn

from lttta.auto.fading import LEAST_DOUBT, doubt, fade, ramp

WINDOW = 100
# Deep norms return to the source between these ratios of deep to shallow doubt.
DEEP_DOUBT = (1.0, 1.12)


class DepthProbe(nn.Module):
    """Compares a deep pass, whose norms all follow the stream, with a shallow one.

    Deep statistics carry the mix of classes as well as the shift. Where a few classes make up the
    stream, taking out their mean takes out the evidence for them, and leaves more doubt.
    """

    spreads: Tensor
    doubts: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Fading sums: of images, then of the deep and the shallow pass's values.
        self.register_buffer("spreads", torch.zeros(3))
        self.register_buffer("doubts", torch.zeros(3))

    def compare(self, deep: Tensor, shallow: Tensor) -> None:
        # Statistics also scale the logits, which changes the doubt but no prediction.
        fade(self.spreads, WINDOW, torch.stack([deep, shallow]).std(2, correction=0))
        scale = self.spreads[2] / self.spreads[1].clamp(min=1e-12)
        fade(self.doubts, WINDOW, torch.stack([doubt(deep * scale), doubt(shallow)]))

    def fade_by(self, kept: Tensor) -> None:
        self.spreads.mul_(kept)
        self.doubts.mul_(kept)

    @property
    def shallowness(self) -> float:
        """How far deep norms should keep the source's statistics. With no evidence, all the way."""
        deep, shallow = self.doubts[1:] + LEAST_DOUBT * self.doubts[0]
        return float(ramp(deep / shallow, DEEP_DOUBT)) if shallow else 1.0
