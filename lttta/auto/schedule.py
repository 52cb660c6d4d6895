"""Which images are probed."""

from typing import NamedTuple

import numpy as np
from torch import nn

from lttta.auto.decision import Decision

STRETCH = 32


class Probes(NamedTuple):
    """Masks of the images that take the frozen and the early pass, the view, and the control."""

    pairs: np.ndarray
    views: np.ndarray
    controls: np.ndarray


class Schedule(nn.Module):
    """One image in `every`, and a burst after each change or while the score is in doubt.

    If `steady`, a burst is spread out. And once the decision is settled, stretches of images take
    their probes and none in turn, since a few probes at once cost less than each alone.
    """

    def __init__(self, every: int, window: int, steady: bool, own_statistics: bool) -> None:
        super().__init__()
        self.steady = steady
        # Without the model's own statistics, the score has fewer measures and needs more probes.
        self.every = every if own_statistics else max(2, every * 2 // 3)
        # As many images as a whole window would bring.
        self.burst = window // every
        # It keeps a stream of many changes and no shift from costing much more than a calm one.
        self.credit = self.most_credit = (2.0 if steady else 3.0) * self.burst

    def forward(self, numbers: np.ndarray, changed_at: int, decision: Decision) -> Probes:
        self.credit = min(self.most_credit, self.credit + len(numbers) / self.every / 2)
        burst = numbers < changed_at + self.burst * (1 + self.steady)
        # A steady burst adds one pass to about every other image, and the other kind three.
        price = 1 / 4 if self.steady else 1
        if burst[0] and (self.steady or not decision.adapting):
            burst = self._afford(burst, price / (1 + self.steady), reserve=0)
        if decision.doubtful:  # It leaves enough for the next change.
            reserve = price * self.burst * (1 + self.steady)
            burst |= self._afford(~burst, price, reserve)
        if self.steady:
            due = burst | (numbers // STRETCH % 2 == 0) | decision.unsettled
            if not due.any():
                return Probes(due, due, due)
            every = np.where(burst, min(3, self.every), self.every)
            turns = (1, 0, 2) if self.in_turn(len(numbers)) else (1, 1, 1)
            return Probes(*(due & (numbers % every == every * turn // 3) for turn in turns))
        # While adapting, the prediction makes most of the probes' passes.
        often = decision.adapting and not decision.late
        return Probes(*[burst | (numbers % (2 if often else self.every) == 0)] * 3)

    def in_turn(self, images: int) -> bool:
        """Whether each kind of probe has images of its own, so that no frame takes two."""
        return self.steady and images <= len(Probes._fields)

    def _afford(self, wanted: np.ndarray, price: float, reserve: float) -> np.ndarray:
        granted = wanted & (wanted.cumsum() * price <= self.credit - reserve)
        self.credit -= int(granted.sum()) * price
        return granted

    def get_extra_state(self) -> float:
        return self.credit

    def set_extra_state(self, state: float) -> None:
        self.credit = state
