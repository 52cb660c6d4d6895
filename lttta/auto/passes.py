"""The forward passes over one batch, each made only for the images that need it, and only once."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lttta.auto.bank import Group, StatisticsBank
from lttta.auto.padding import guided_pass
from lttta.auto.views import mirrored, upside_down
from lttta.auto.window import Window
from lttta.core.parts import LearnerView
from lttta.core.transfers import HOST, Tree, download, rows_of, upload

# How each form is made, whose statistics it takes, and whether it adds to them. A control has its
# image's style. A "frozen" image takes the source's alone, in a pass of the adapted network.
FORMS: dict[str, tuple[Callable[[Tensor], Tensor], int, bool]] = {
    "image": (lambda images: images, 0, True),
    "control": (upside_down, 0, False),
    "view": (mirrored, 1, True),
    "frozen": (lambda images: images, 0, False),
}
# The early norms need images of the very same shift, so their kernel is this much narrower. The
# late ones need many images, to even out the classes, so theirs is this much wider.
NARROWING = 4


class Request(NamedTuple):
    """A network ("frozen", "early" or "late"), one of the `FORMS`, and a mask of rows or all."""

    network: str
    form: str = "image"
    rows: np.ndarray | None = None


class Passes:
    """Requests of one network share a pass, since a small one costs far more for each image.

    Args:
        slots: Where the window has put the images.
        adapts: Whether the adapted network differs from the frozen one at all.

    Attributes:
        joins_frozen: Whether frozen logits may be a rounding error off, to save their pass.
        adds: Whether the images add to the statistics. If not, their pass is quicker.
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
        self.by_likeness = self.joins_frozen = False
        self.adds = True
        self.all = np.ones(len(images), bool)
        # The most images in a shared pass. On a CPU, growing beyond the batch saves no time.
        shares = learner.network.independent and bank.recolouring is None
        most = len(images) if images.device == HOST else len(images) * 3 // 2
        self.most = max(3, most) if shares else 0
        self.made: dict[tuple[str, str], tuple[Tensor, np.ndarray]] = {}
        self.unread: list[tuple[str, np.ndarray, Tensor]] = []

    def __call__(self, network: str, form: str = "image", rows: np.ndarray | None = None) -> Tensor:
        """The logits of the images in a mask of rows, or of all."""
        return self._outputs(network, form, rows)[:, : self.learner.classes]

    def features(self, network: str, form: str = "image") -> Tensor:
        """What the head made all the images' logits of."""
        return self._outputs(network, form, None)[:, self.learner.classes :]

    def _outputs(self, network: str, form: str, rows: np.ndarray | None) -> Tensor:
        self.make(Request(network, form, rows))
        outputs, _ = self.made[network if self.adapts else "frozen", form]
        return outputs if rows is None else rows_of(outputs, rows)

    def make(self, *requests: Request) -> None:
        """Compute what is still missing of those, in the order of each network's first request."""
        missing: dict[str, dict[str, np.ndarray]] = {}
        for network, form, rows in requests:
            network = network if self.adapts else "frozen"
            _, done = self.made.get((network, form), (None, ~self.all))
            if (rows := (self.all if rows is None else rows) & ~done).any():
                forms = missing.setdefault(network, {})
                # A model that cannot take one image looks across its batch.
                forms[form] = rows | forms.get(form, not self.learner.network.takes_one_image)
        joins = self.joins_frozen and self.most and not self.learner.network.changed
        if joins and "early" in missing and missing.get("frozen", {}).keys() == {"image"}:
            missing["early"]["frozen"] = missing.pop("frozen")["image"]
        for network, forms in missing.items():
            together: dict[str, np.ndarray] = {}
            for form in filter(forms.__contains__, FORMS):
                if together and sum(map(np.sum, [*together.values(), forms[form]])) > self.most:
                    self._run(network, together)
                    together = {}
                together[form] = forms[form]
            self._run(network, together)

    def at_hand(self, network: str) -> Tensor | None:
        """The images' logits, if all have had that pass."""
        _, done = self.made.get((network, "image"), (None, np.False_))
        return self(network) if done.all() else None

    def _run(self, network: str, forms: dict[str, np.ndarray]) -> None:
        images = [FORMS[form][0](rows_of(self.images, rows)) for form, rows in forms.items()]
        groups = []
        if network != "frozen":
            kernels = (NARROWING, 1 / NARROWING)[: 1 + (network == "late")]
            likeness = [self._likeness(narrowing) for narrowing in kernels]
            groups = [
                Group(
                    self.slots[rows],
                    [each[rows] * (form != "frozen") for each in likeness],
                    FORMS[form][1],
                    FORMS[form][2] and self.adds,
                )
                for form, rows in forms.items()
            ]
        model = self.learner.frozen if network == "frozen" else self.learner.network
        joined = torch.cat(images) if len(images) > 1 else images[0]
        outputs = guided_pass(self.learner, self.bank, model.with_features, joined, groups)
        pieces = outputs.split_with_sizes([len(each) for each in images])
        for (form, rows), new in zip(forms.items(), pieces, strict=True):
            self._keep(network, form, rows, new)

    def _keep(self, network: str, form: str, rows: np.ndarray, new: Tensor) -> None:
        network, form = ("frozen", "image") if form == "frozen" else (network, form)
        if form == "image":
            for kind in (network,) if self.adapts else ("frozen", "early"):
                self.unread.append((kind, self.slots[rows], new))
        outputs, done = self.made.get((network, form), (None, ~self.all))
        if not rows.all():
            outputs = new.new_empty(len(rows), new.shape[1]) if outputs is None else outputs
            new = outputs.index_copy(0, upload(rows.nonzero()[0], new.device), new)
        self.made[network, form] = new, done | rows

    def read(self, more: Tree) -> Tree:
        """Record the passes so far in the window, and bring `more` to the host in the same wait."""
        (records, more), self.unread = download((self.unread, more)), []
        for kind, slots, outputs in records:
            self.window.record(kind, slots, outputs.float().numpy())
        return more

    def mean_of_similar(self, kind: str) -> Tensor:
        """For each image, the other images' mean logits, weighted as the statistics are."""
        others = self._likeness()
        others[np.arange(len(others)), self.slots] = 0
        return torch.from_numpy(self.window.mean(kind, others)).to(self.images.dtype)

    def _likeness(self, narrowing: float = 1) -> np.ndarray:
        if not self.by_likeness:
            return np.ones((len(self.slots), self.window.size), np.float32)
        return self.bank.likeness(self._distances * narrowing)

    @cached_property
    def _distances(self) -> np.ndarray:
        return self.window.distances(self.slots)

    def probe(self, network: str, form: str, rows: np.ndarray) -> None:
        """Record how the view or the control changes those images' logits."""
        if rows.any():
            change = self(network, "image", rows) - self(network, form, rows)
            self.unread.append((form, self.slots[rows], change))
