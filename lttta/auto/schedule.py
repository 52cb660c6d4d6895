"""Which images are probed."""

from typing import NamedTuple

import numpy as np
from torch import nn

from lttta.auto.decision import Decision


class Probes(NamedTuple):
    """Masks of the images that take the frozen and the early pass, the view, and the control."""

    pairs: np.ndarray
    views: np.ndarray
    controls: np.ndarray


class Schedule(nn.Module):
    """One image in `every`, and unless `steady`, a burst after each change."""

    def __init__(self, every: int, window: int, steady: bool, has_statistics: bool) -> None:
        super().__init__()
        self.steady = steady
        # With no statistics to try, pairs cost nothing, and the other probes can come more often.
        self.every = max(2, every * 2 // 3) if steady and not has_statistics else every
        # As many images as a whole window would bring.
        self.burst = 0 if steady else window // every
        # It keeps a stream of many changes and no shift from costing much more than a calm one.
        self.credit = 2.0 * self.burst

    def forward(self, numbers: np.ndarray, changed_at: int, decision: Decision) -> Probes:
        self.credit = min(2 * self.burst, self.credit + len(numbers) / self.every / 2)
        burst = numbers < changed_at + self.burst
        if not decision.adapting:
            burst &= burst.cumsum() <= self.credit
            self.credit -= int(burst.sum())
        every, phases = self.every, [0, 0, 0]
        if self.steady:  # In turn, so that no frame takes two.
            phases = [every // 4, 0, every // 2]
        elif decision.adapting and not decision.late:  # The prediction makes most of their passes.
            every = 2
        return Probes(*(burst | (numbers % every == phase) for phase in phases))

    def get_extra_state(self) -> float:
        return self.credit

    def set_extra_state(self, state: float) -> None:
        self.credit = state
