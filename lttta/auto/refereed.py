"""A few views of the adapted model, with the frozen model as referee and fallback."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn

from lttta.auto.class_runs import ClassRuns
from lttta.auto.depth import DepthProbe
from lttta.auto.fixed_views import SHARP_MIRROR, VIEWS, average, view, vote
from lttta.auto.learning import GuardedLearning
from lttta.auto.lookalike import Album, Guide, norms_in_order, spectra
from lttta.auto.referee import Referee
from lttta.auto.sharpness import Sharpness
from lttta.core.network import Network
from lttta.core.parts import LearnerView, Objective, Outcome
from lttta.errors import require

# From this share up, the frozen model is worth a second view.
SECOND_VIEW_SHARE = 0.4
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
        learn_every: Where something trains, the fewest images between two steps on ROID's loss.
        learn_from: How many of those, the latest, a step uses. By default all.
        probe_depth: Whether to try each image with and without the stream's statistics in the deep
            norms, and go by the surer. If not, they are used unless classes come in runs.
        keep_images: Whether the saved state holds the images that wait for the next step.
    """

    compilable = False  # Its passes differ in size, and its norms change their state within one.
    dissent: Tensor
    frozen_dissent: Tensor

    def __init__(
        self,
        views: int = 3,
        referee: bool = True,
        class_runs: bool = True,
        learn_every: int = 64,
        learn_from: int | None = None,
        probe_depth: bool = True,
        keep_images: bool = False,
    ) -> None:
        super().__init__()
        require("objective.views", views, 1, len(VIEWS))
        require("objective.learn_every", learn_every, 2)
        if learn_from is not None:
            require("objective.learn_from", learn_from, 2)
        self.views = views
        self.referee = referee
        self.class_runs = class_runs
        self.probe_depth = probe_depth
        self.learning = GuardedLearning(learn_every, learn_from, keep_images)

    def prepare(self, learner: LearnerView) -> None:
        network = learner.network
        norms = norms_in_order(network)
        self.album = Album(norms, self.views + self.probe_depth) if norms else None
        self.probe = DepthProbe() if norms and self.probe_depth else None
        self.sharpness = Sharpness()
        self.judge = Referee(learner.classes)
        self.runs = ClassRuns(learner.classes)
        self.learning.prepare(learner)
        self.register_buffer("dissent", torch.zeros(2 + self.views))
        self.register_buffer("frozen_dissent", torch.zeros(4))
        self.to(network.device, network.dtype)

    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        with torch.no_grad():
            pieces = images.tensor_split(-(-len(images) // PIECE))
            logits = torch.cat([self._predict(learner, piece) for piece in pieces])
        # A batch of few classes would teach the model to forget the others.
        return Outcome(logits, self.learning.losses(learner, images, pause=self.shallowness == 1))

    @property
    def shallowness(self) -> float:
        """How far deep norms keep the source's statistics: 1 where few classes make the stream."""
        return 1.0 if self.runs.found else self.probe.shallowness if self.probe else 0.0

    def pace(self) -> float:
        return self.learning.pace

    def favours_recent_classes(self) -> bool:
        return self.runs.found

    def stream_share(self, norm: nn.Module) -> float:
        return self.album.stream_share(norm, self.shallowness) if self.album else 1.0

    def missing_images(self) -> int:
        return self.learning.missing_images()

    def recall(self, images: Tensor) -> None:
        self.learning.waiting = [*images, *self.learning.waiting]

    def _predict(self, learner: LearnerView, images: Tensor) -> Tensor:
        twice = self.referee and self.views > 1 and self.judge.frozen_share >= SECOND_VIEW_SHARE
        mirrored = [view(images, *SHARP_MIRROR)] if twice else []
        frozen = self._run(learner.frozen, [images, *mirrored])
        if not frozen.isfinite().all():  # Such a batch must not enter any memory.
            return frozen[0]
        looks = spectra(images)
        scale = self.sharpness(frozen[0], self.judge.agreement)
        frozen, adapted = frozen * scale, self._adapted(learner, images, looks) * scale
        if self.probe:
            adapted, shallow = adapted[:-1], adapted[-1]
            self.probe.compare(adapted[0], shallow)
            self.judge.compare_classes(shallow, frozen[0])
            learner.signals["shallowness"] = shallowness = self.shallowness
            adapted[0].lerp_(shallow, shallowness)
        votes = vote(adapted, self.dissent)
        logits = average(adapted, votes)
        learner.signals["views"] = votes.sum()
        if self.referee:
            self.judge.compare(adapted[0], frozen[0])
            reference = frozen[0]
            if twice:  # Where the stream's statistics fail, the adapted model cannot judge a view.
                reference = average(frozen, vote(frozen, self.frozen_dissent).minimum(votes[:2]))
            learner.signals["frozen_share"] = share = self.judge.frozen_share
            if self.judge.falls_back(share):
                learner.events["fallbacks"] += 1
            logits = logits.lerp(reference, share)
        if self.class_runs:
            logits = self.runs(logits, looks)
            learner.signals["class_runs"] = float(self.runs.found)
        return logits / scale

    def _adapted(self, learner: LearnerView, images: Tensor, looks: Tensor) -> Tensor:
        """Each view's logits. With the probe, the plain image is first deep and last shallow."""
        views = [view(images, *each) for each in VIEWS[: self.views]]
        if self.album is None:
            return self._run(learner.network, views)
        shallowness = [self.shallowness] * len(views)
        if self.probe:
            views, shallowness = [*views, views[0]], [0, *shallowness[1:], 1]
        # A new class changes the spectra too, and is no reason to forget the other classes.
        kept = self.album.outlasting(looks) ** (not self.runs.found)
        self.judge.fade_by(kept)
        if self.probe:
            self.probe.fade_by(kept)
        guides = self.album.admit(looks, looks.new_tensor(shallowness), kept)
        return self._run(learner.network, views, guides)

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
