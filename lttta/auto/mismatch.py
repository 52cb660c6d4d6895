"""The step of `auto` for tags and pixels, whose logits have no lean to test.

A shift of the light or the sensor enters at the first layers. Once those take the stream's
statistics, the late layers see what they saw in training again. Other content leaves them far off.
"""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lttta.auto.bank import Group, StatisticsBank
from lttta.auto.padding import guided_pass
from lttta.auto.spectra import distances
from lttta.auto.statistics import GuidedNorm, early_and_late, image_moments
from lttta.auto.window import Window
from lttta.auto.windowed import WindowedObjective
from lttta.core.parts import LearnerView, Outcome
from lttta.core.transfers import download, rows_of, upload
from lttta.errors import option, require

# While adapting, the least repair eases by this factor, against flicker.
HYSTERESIS = 1.25
# A badly shifted model may be sure of one class everywhere, so doubt counts only up to this.
MOST_DOUBT = 0.5


class MismatchGate(WindowedObjective):
    """Blends in the stream's early statistics, as far as they repair the late norms' inputs.

    Args:
        window: How many of the latest images the statistics and the evidence rest on, at most.
        change_t: The value of Student's t at which the spectra have changed, and all starts anew.
        probe_every: While there is no blend, one image in this many takes both passes.
        fewest_images: No decision rests on fewer probed images.
        least_repair: The least fall in the mismatch, less any rise in the entropy's logarithm.
        least_share: If `steady`, the least share of the mismatch that must go.
        steady: One pass an image, and at most one probe: no blend.
    """

    # Fading sums, under the source's and the stream's statistics: images, entropy, then moments.
    sums: Tensor

    def __init__(
        self,
        window: int,
        change_t: float,
        probe_every: int,
        fewest_images: int,
        least_repair: float,
        least_share: float = 0.55,
        steady: bool = False,
    ) -> None:
        super().__init__(window, change_t, probe_every, steady)
        require("objective.fewest_images", fewest_images, 1, window / probe_every)
        self.fewest_images = fewest_images
        self.least_repair, self.least_share = least_repair, least_share

    def prepare(self, learner: LearnerView) -> None:
        network = learner.network
        early, late = early_and_late(network)
        self.bank, self.window = StatisticsBank(self.size, early, []), Window(self.size, 0)
        # A norm that sees one value an image has no variance in a still scene.
        shapes = {layer: network.shapes.get(name) for name, layer in network.model.named_modules()}
        self.late = [
            norm for norm in late if (shapes[norm] or torch.Size([0] * 3))[2:].numel() != 1
        ]
        self.watched = self.late or early
        width = 2 + 2 * sum(norm.num_features for norm in self.watched)
        self.register_buffer("sums", learner.weights.values.new_zeros(2, width))
        self.probed = torch.zeros(())  # The first of the sums, on the host.
        self.share, self.since, self.adapted = 0.0, 0, 0
        if not early:
            self.notes = [
                "This model has no BatchNorm, so for this task it stays frozen. Give it statistics "
                f"to match, with {option('model.reference')}."
            ]

    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        outcome = super().forward(learner, images)
        learner.signals.update(adapting=float(self.share > 0), share=self.share)
        return outcome

    def _admitted(self, learner: LearnerView, images: Tensor, slots: np.ndarray) -> Outcome:
        if not self.watched:
            return Outcome(logits := learner.frozen(images), (), logits)
        kept = (1 - 1 / self.size) ** len(images)
        self.sums *= kept
        self.probed *= kept
        outcome = self._predict(learner, images, slots)
        finite = outcome.logits.isfinite().all() & self.sums.isfinite().all()
        finite, self.probed = download((finite, self.sums[0, 0].clone()))
        if not finite:
            self._forget_all()
        self.adapted += len(images) * (self.share > 0)
        return outcome

    def _forget(self, count: int) -> None:
        super()._forget(count)
        self.sums.zero_()
        self.probed.zero_()
        self.share = 0.0

    def _predict(self, learner: LearnerView, images: Tensor, slots: np.ndarray) -> Outcome:
        numbers = np.arange(self.window.end - len(images), self.window.end)
        lacking = 2 * self.fewest_images - float(self.probed)
        probed = (numbers % self.probe_every == 0) | (np.arange(len(images)) < lacking - 1)
        probed |= bool(self.share) and not self.steady or not learner.network.takes_one_image
        both = []
        if probed.any():
            chosen = rows_of(images, probed), slots[probed]
            both = [self._probe(learner, *chosen, early) for early in (False, True)]
            self._decide(learner, len(images))
        share = float(self.share > 0) if self.steady else self.share
        passes = {}
        for early in [False] * (share < 1) + [True] * (share > 0):
            parts = [both[early]] if both else []
            if not probed.all():
                parts += [self._pass(learner, rows_of(images, ~probed), slots[~probed], early)]
            order = upload(np.argsort(~probed, kind="stable").argsort(), images.device)
            passes[early] = torch.cat(parts)[order] if len(parts) > 1 else parts[0]
        logits = passes[False].lerp(passes[True], share) if len(passes) > 1 else passes[share > 0]
        return Outcome(logits, (), passes.get(False))

    def _pass(self, learner: LearnerView, images: Tensor, slots: np.ndarray, early: bool) -> Tensor:
        powers = self.window.spectra
        likeness = self.bank.likeness(distances(powers[slots], powers))
        groups = [Group(slots, [likeness])] * early
        return guided_pass(learner, self.bank, learner.network, images, groups)

    def _probe(
        self, learner: LearnerView, images: Tensor, slots: np.ndarray, early: bool
    ) -> Tensor:
        moments: dict[nn.Module, Tensor] = {}

        def record(norm: GuidedNorm, inputs: tuple[Tensor]) -> None:
            own, count = image_moments(inputs[0].to(self.sums.dtype)), norm.processes.sharded
            own = norm.processes.gather(own, count) if count else own
            moments[norm] = own[: len(images)].sum(0)

        with ExitStack() as hooks:
            for norm in self.watched:
                hooks.enter_context(norm.register_forward_pre_hook(record))
            logits = self._pass(learner, images, slots, early)
        entropy = torch.special.entr(logits.softmax(1)).sum(1).mean()
        counts = len(images) * torch.stack([torch.ones_like(entropy), entropy])
        self.sums[int(early)] += torch.cat([counts, *(moments[norm] for norm in self.watched)])
        return logits

    def _decide(self, learner: LearnerView, count: int) -> None:
        gaps = torch.stack([_mismatch(self.watched, row[2:] / row[0]) for row in self.sums])
        found = torch.cat([self.sums[:, :2].T, gaps[None]]).tolist()
        (images, _), (frozen_entropy, entropy), (before, after) = found
        after = after if self.late else before / 2  # With no late norms to ask, an even blend.
        # Statistics that take out what the images really share make the model less sure.
        doubt = math.log((entropy + 1e-12) / (frozen_entropy + 1e-12))
        repair = before - after - min(max(doubt, 0), MOST_DOUBT)
        share, ease = 1 - after / (before + 1e-12), HYSTERESIS if self.share else 1
        enough = images > self.fewest_images - 0.5 and repair > self.least_repair / ease
        if self.steady and self.late:  # With no blend, much of the mismatch must be explained.
            enough = enough and share > self.least_share / ease**0.5
        if enough != bool(self.share):
            self.since = self.window.end - count
        self.share = min(max(share, 0.05), 0.95) if enough else 0.0
        learner.signals.update(mismatch=before, repair=repair)

    def status(self) -> str:
        words = "no shift found that the early statistics would repair: frozen"
        if self.share:
            words = (
                f"adapting since image {self.since + 1:,}, with the stream's statistics in the "
                "early layers: they bring the later layers back towards the source's"
            )
        return f"{words} (adapted {self.adapted:,} of {self.window.end:,} images)"

    def stream_share(self, norm: nn.Module) -> float:
        return float(norm in self.bank.early)

    def get_extra_state(self) -> dict[str, Any]:
        return {"share": self.share, "since": self.since, "adapted": self.adapted}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.share, self.since, self.adapted = state["share"], state["since"], state["adapted"]
        self.probed = self.sums[0, 0].to("cpu", copy=True)


def _mismatch(norms: list[GuidedNorm], moments: Tensor) -> Tensor:
    """The mean of |mean − source mean| / source deviation + |ln(deviations' ratio)|."""
    gaps = []
    for norm, own in zip(norms, moments.split([2 * n.num_features for n in norms]), strict=True):
        mean, square = own.chunk(2)
        floor = norm.eps + 1e-3 * norm.running_var.mean()  # For channels that hardly vary.
        source, found = norm.running_var + floor, (square - mean**2).relu() + floor
        gaps += [
            (
                (mean - norm.running_mean).abs() / source.sqrt() + (found / source).log().abs() / 2
            ).mean()
        ]
    return torch.stack(gaps).mean()
