"""What `auto`'s objectives share: a window of the latest images, which a change empties."""

import numpy as np
import torch
from torch import Tensor

from lttta.auto.bank import StatisticsBank
from lttta.auto.spectra import change_point, flatness, spectra
from lttta.auto.window import Window
from lttta.core.parts import LearnerView, Objective, Outcome
from lttta.core.transfers import download
from lttta.errors import require


class WindowedObjective(Objective):
    """A subclass makes `bank` and `window` when it prepares, and predicts the admitted images."""

    compilable = False  # Its passes differ in size, and its norms change their state within one.
    bank: StatisticsBank
    window: Window

    def __init__(self, window: int, change_t: float, probe_every: int, steady: bool) -> None:
        super().__init__()
        require("objective.window", window, 16, 4096)
        require("objective.probe_every", probe_every, 1)
        require("objective.change_t", change_t, 1)
        self.size, self.change_t = window, change_t
        self.probe_every, self.steady = probe_every, steady

    @torch.no_grad()
    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        pieces = images.tensor_split(-(-len(images) // self.size))
        described = download([(spectra(p, self.steady), flatness(p, self.steady)) for p in pieces])
        return Outcome.joined(
            [self._follow(learner, p, *each) for p, each in zip(pieces, described, strict=True)]
        )

    def _follow(
        self, learner: LearnerView, images: Tensor, powers: Tensor, flat: Tensor
    ) -> Outcome:
        """Forget what came before a change, which may lie within the batch."""
        past = self.window.spectra[self.window.slots]
        change = change_point(np.concatenate([past, powers.numpy()]), self.change_t)
        if (inside := change - len(past)) > 1:
            before = self._follow(learner, images[:inside], powers[:inside], flat[:inside])
            self._forget(self.window.count)
            after = self._follow(learner, images[inside:], powers[inside:], flat[inside:])
            return Outcome.joined([before, after])
        if change:
            self._forget(min(change, len(past)))
        slots = self.window.admit(powers.numpy(), flat.numpy())
        self.bank.clear(slots)
        return self._admitted(learner, images, slots)

    def _admitted(self, learner: LearnerView, images: Tensor, slots: np.ndarray) -> Outcome:
        raise NotImplementedError

    def _forget(self, count: int) -> None:
        self.bank.clear(self.window.forget(count))

    def _forget_all(self) -> None:
        """After a batch that was not finite, which must not stay in any memory."""
        self._forget(self.window.count)
        self.bank.wipe()
