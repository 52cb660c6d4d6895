"""One scale for logits, so that doubts mean the same for soft and for sharp models."""

import torch
from torch import Tensor, nn

from lttta.auto.fading import fade, ramp

WINDOW = 500
# The mean lead of the first class over the second is brought into this range.
LEAD = (5.0, 10.0)
# That sets in between these rates of agreement. Below them a small lead is the shift's doing.
AGREEMENT = (0.3, 0.5)


class Sharpness(nn.Module):
    """Label smoothing leaves a model unsure of everything, which would hide real doubt."""

    leads: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("leads", torch.zeros(2))

    def forward(self, frozen: Tensor, agreement: Tensor) -> Tensor:
        """The factor for every model's logits, given the frozen model's for the latest images."""
        first, second = frozen.topk(2).values.T
        fade(self.leads, WINDOW, (first - second)[None])
        lead = (self.leads[1] / self.leads[0]).clamp(min=1e-6)
        return (lead.clamp(*LEAD) / lead) ** ramp(agreement, AGREEMENT)
