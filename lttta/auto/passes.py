"""The forward passes over one batch, each made only for the images that need it, and only once."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from lttta.auto.spectra import distances
from lttta.auto.statistics import StatisticsBank
from lttta.auto.views import mirrored, upside_down
from lttta.auto.window import Window
from lttta.core.parts import LearnerView
from lttta.core.transfers import Tree, download, rows_of, upload

# How each form is made, whose statistics it takes, and whether it adds to them. A control has its
# image's style.
FORMS: dict[str, tuple[Callable[[Tensor], Tensor], int, bool]] = {
    "image": (lambda images: images, 0, True),
    "control": (upside_down, 0, False),
    "view": (mirrored, 1, True),
}
# The early norms need images of the very same shift, so their kernel is this much narrower. The
# late ones need many images, to even out the classes, so theirs is this much wider.
NARROWING = 4


class Passes:
    """A pass has a network ("frozen", "early" or "late") and one of the `FORMS`.

    Args:
        slots: Where the window has put the images.
        adapts: Whether the adapted network differs from the frozen one at all.
    """

    def __init__(
        self,
        learner: LearnerView,
        bank: StatisticsBank,
        window: Window,
        images: Tensor,
        slots: np.ndarray,
        adapts: bool,
    ) -> None:
        self.learner, self.bank, self.window = learner, bank, window
        self.images, self.slots, self.adapts = images, slots, adapts
        self.by_likeness, self.distances = False, distances(window.spectra[slots], window.spectra)
        self.made: dict[tuple[str, str], tuple[Tensor, np.ndarray]] = {}
        self.unread: list[tuple[str, np.ndarray, Tensor]] = []

    def __call__(self, network: str, form: str = "image", rows: np.ndarray | None = None) -> Tensor:
        """The logits of the images in a mask of rows, or of all."""
        return self._outputs(network, form, rows)[:, : self.learner.classes]

    def features(self, network: str, form: str = "image") -> Tensor:
        """What the head made all the images' logits of."""
        return self._outputs(network, form, None)[:, self.learner.classes :]

    def _outputs(self, network: str, form: str, rows: np.ndarray | None) -> Tensor:
        count = len(self.images)
        key = network if self.adapts else "frozen", form
        outputs, done = self.made.get(key, (None, np.zeros(count, bool)))
        rows = np.ones(count, bool) if rows is None else rows
        if (missing := rows & ~done).any():
            # A model that cannot take one image looks across its batch.
            missing |= not self.learner.network.takes_one_image
            new = self._run(*key, missing)
            if not missing.all():
                outputs = new.new_empty(count, new.shape[1]) if outputs is None else outputs
                new = outputs.index_copy(0, upload(missing.nonzero()[0], new.device), new)
            outputs, _ = self.made[key] = new, done | missing
        return (
            self.images.new_empty(0, self.learner.classes)
            if outputs is None
            else rows_of(outputs, rows)
        )

    def at_hand(self, network: str) -> Tensor | None:
        """The images' logits, if all have had that pass."""
        _, done = self.made.get((network, "image"), (None, np.False_))
        return self(network) if done.all() else None

    def _run(self, network: str, form: str, rows: np.ndarray) -> Tensor:
        make, view, keep = FORMS[form]
        images, slots = make(rows_of(self.images, rows)), self.slots[rows]
        guided: AbstractContextManager = nullcontext()
        if network != "frozen":
            likeness = [self._likeness(NARROWING)[rows]]
            likeness += [self._likeness(1 / NARROWING)[rows]] if network == "late" else []
            guided = self.bank.guiding(slots, likeness, view, keep)
        with guided:
            model = self.learner.frozen if network == "frozen" else self.learner.network
            outputs = model.with_features(images)
        if form == "image" and network != "late":
            for kind in (network,) if self.adapts else ("frozen", "early"):
                self.unread.append((kind, slots, outputs[:, : self.learner.classes]))
        return outputs

    def read(self, more: Tree) -> Tree:
        """Record the passes so far in the window, and bring `more` to the host in the same wait."""
        (records, more), self.unread = download((self.unread, more)), []
        for kind, slots, logits in records:
            self.window.record(kind, slots, logits.float().numpy())
        return more

    def mean_of_similar(self, kind: str) -> Tensor:
        """For each image, the other images' mean logits, weighted as the statistics are."""
        others = self._likeness()
        others[np.arange(len(others)), self.slots] = 0
        return torch.from_numpy(self.window.mean(kind, others)).to(self.images.dtype)

    def _likeness(self, narrowing: float = 1) -> np.ndarray:
        return self.bank.likeness(self.distances * (narrowing * self.by_likeness))

    def probe(self, network: str, form: str, rows: np.ndarray) -> None:
        """Record how the view or the control changes those images' logits."""
        if rows.any():
            change = self(network, "image", rows) - self(network, form, rows)
            self.unread.append((form, self.slots[rows], change))
