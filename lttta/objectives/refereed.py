"""A few views of the adapted model, with the frozen model as referee and fallback."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lttta.errors import require
from lttta.network import Network
from lttta.norms.lookalike import Album, Guide, Lookalikes, spectra
from lttta.objectives.base import Objective, Outcome
from lttta.objectives.class_runs import ClassRuns
from lttta.objectives.roid import Roid

if TYPE_CHECKING:
    from lttta.learner import Learner

# Mirrored or not; the move right and down, in 32nds of the side; and whether half a pixel is added,
# which smooths. The frozen model gets only the first two, since smoothing is a shift to it.
VIEWS = ((False, 0, 0, False), (True, -2, 1, False), (True, 0, 0, True), (False, 1, -2, True))
SHARP_VIEWS = 2
# Over how many images the models' doubts fade, and the views' disagreements.
DOUBT_WINDOW, VIEW_WINDOW = 100, 500
# A view loses its vote between these multiples of the disagreement that is to be expected.
DISSENT = (1.4, 2.0)
LEAST_FROZEN_SHARE = 0.2
# Larger batches are predicted in pieces, since comparing images takes quadratic time.
PIECE = 256
# Up to this batch size, all views go through a network together.
SMALL_BATCH = 16


class Refereed(Objective):
    """Averages a few views, and leans on the frozen model as far as that one is the surer.

    Args:
        views: How many fixed views are averaged, from 1 to 4. The first is the image itself.
        referee: Whether to blend in the frozen model's prediction.
        class_runs: Whether to notice classes that come in runs, and use them as a prior.
        learn_every: Where something trains, the fewest images behind one step on ROID's loss.
    """

    doubts: Tensor
    dissent: Tensor
    frozen_dissent: Tensor
    fallen_back: Tensor

    def __init__(
        self, views: int = 4, referee: bool = True, class_runs: bool = True, learn_every: int = 64
    ) -> None:
        super().__init__()
        require("objective.views", views, 1, len(VIEWS))
        require("objective.learn_every", learn_every, 2)
        self.views = views
        self.referee = referee
        self.class_runs = class_runs
        self.learn_every = learn_every
        self.roid = Roid(correct_prior=False)
        self.waiting: list[Tensor] = []

    def prepare(self, learner: "Learner") -> None:
        network, statistics = learner.network, learner.method.statistics
        self.album = None
        if isinstance(statistics, Lookalikes):
            self.album = Album(statistics, network, self.views)
            network.compiled_shape = None  # These norms change their state within a pass.
        self.runs = ClassRuns(learner.classes)
        self.roid.prepare(learner)
        # Fading sums: of images, then of the adapted and the frozen model's doubt.
        self.register_buffer("doubts", torch.zeros(3))
        # Likewise: of images, of the disagreement that doubt explains, then of each view's.
        self.register_buffer("dissent", torch.zeros(2 + self.views))
        self.register_buffer("frozen_dissent", torch.zeros(2 + min(self.views, SHARP_VIEWS)))
        self.register_buffer("fallen_back", torch.tensor(False))
        self.to(network.device, network.dtype)

    def forward(self, learner: "Learner", images: Tensor) -> Outcome:
        with torch.no_grad():
            pieces = images.tensor_split(-(-len(images) // PIECE))
            logits = torch.cat([self._predict(learner, piece) for piece in pieces])
        return Outcome(logits, self._learn(learner, images))

    def _predict(self, learner: "Learner", images: Tensor) -> Tensor:
        views = [view(images, *each) for each in VIEWS[: self.views]]
        frozen = self._run(learner.frozen, views[: SHARP_VIEWS if self.referee else 1])
        if not frozen.isfinite().all():  # Such a batch must not enter any memory.
            return frozen[0]
        looks = spectra(images)
        guides = self.album.admit(looks, shallow=self.runs.found) if self.album else None
        adapted = self._run(learner.network, views, guides)
        votes = _votes(adapted, self.dissent)
        logits = _average(adapted, votes)
        learner.signals["views"] = votes.sum()
        if self.referee:
            # Where the stream's statistics fail, the adapted model cannot judge a view.
            frozen_votes = _votes(frozen, self.frozen_dissent).minimum(votes[:SHARP_VIEWS])
            reference = _average(frozen, frozen_votes)
            share = self._frozen_share(learner, _average(adapted[:SHARP_VIEWS], votes), reference)
            logits = logits.lerp(reference, share)
        if self.class_runs:
            logits = self.runs(logits, looks)
            learner.signals["class_runs"] = float(self.runs.found)
        return logits

    def _run(
        self, network: Network, views: list[Tensor], guides: list[Guide] | None = None
    ) -> Tensor:
        """The logits, as (views, images, classes)."""
        together = len(views) if len(views[0]) <= SMALL_BATCH else 1
        logits = []
        for first in range(0, len(views), together):
            chosen = slice(first, first + together)
            with self.album.guiding(guides, chosen) if self.album and guides else nullcontext():
                logits.append(network(torch.cat(views[chosen])))
            network.passes["forwards"] += together - 1
        return torch.cat(logits).unflatten(0, (len(views), -1))

    def _frozen_share(self, learner: "Learner", adapted: Tensor, frozen: Tensor) -> float:
        """Wrong statistics make a model unsure, so the share grows with the ratio of doubts."""
        _fade(self.doubts, DOUBT_WINDOW, _doubt(adapted), _doubt(frozen))
        own, reference = self.doubts[1:] + 0.005 * self.doubts[0]
        share = float((1.5 * (own / reference).log()).clamp(LEAST_FROZEN_SHARE, 1))
        if share == 1 and not self.fallen_back:
            learner.events["fallbacks"] += 1
        self.fallen_back.fill_(share > 0.5 if self.fallen_back else share == 1)
        learner.signals["frozen_share"] = share
        return share

    def _learn(self, learner: "Learner", images: Tensor) -> Iterator[Tensor]:
        if self.runs.found or (self.waiting and self.waiting[0].shape != images.shape[1:]):
            self.waiting = []
        if self.runs.found:  # A batch of few classes would teach the model to forget the others.
            return
        self.waiting += images
        if len(self.waiting) >= self.learn_every:
            batch, self.waiting = torch.stack(self.waiting), []
            for loss in self.roid(learner, batch).losses:
                yield loss * learner.batch_size / len(batch)

    def get_extra_state(self) -> dict[str, Any]:
        return {"waiting": list(self.waiting)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.waiting = list(state["waiting"])


def view(images: Tensor, mirror: bool, right: int, down: int, smooth: bool) -> Tensor:
    """Move the images, repeating their edges."""
    height, width = images.shape[2:]
    right, down = round(right * width / 32), round(down * height / 32)
    images = images.flip(3) if mirror else images
    images = F.pad(images, (right, smooth - right, down, smooth - down), "replicate")
    if not smooth:
        return images
    rows = images[:, :, 1:] + images[:, :, :-1]
    return (rows[..., 1:] + rows[..., :-1]) / 4


def _votes(logits: Tensor, dissent: Tensor) -> Tensor:
    """Each view's weight. One that changes the class, like a mirrored digit, gets none."""
    predicted = logits.argmax(2)
    explained = 1 - (1 - _doubt(logits[0])) ** 2
    _fade(dissent, VIEW_WINDOW, explained, *(predicted != predicted[0]))
    images, by_doubt, by_view = dissent[0], dissent[1:2], dissent[2:]
    expected = torch.cat([by_doubt, by_view[1:]]).min()
    slack = 0.02 * images + 1
    excess = (by_view + slack) / (expected + slack)
    return ((DISSENT[1] - excess) / (DISSENT[1] - DISSENT[0])).clamp(0, 1)


def _average(logits: Tensor, votes: Tensor) -> Tensor:
    votes = votes[: len(logits), None, None]
    return (logits * votes).sum(0) / votes.sum()


def _doubt(logits: Tensor) -> Tensor:
    return 1 - logits.softmax(1).amax(1)


def _fade(sums: Tensor, window: int, *values: Tensor) -> None:
    """Add a batch's count of images and its values to sums that forget."""
    sums.mul_((1 - 1 / window) ** len(values[0]))
    sums.add_(torch.stack([torch.ones_like(values[0]), *values]).sum(1))
