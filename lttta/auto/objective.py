"""The step of `auto`: probe a few images, weigh the evidence, and predict as it allows."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lttta.auto.bank import StatisticsBank
from lttta.auto.centring import Centring
from lttta.auto.class_mix import mix_changed
from lttta.auto.class_runs import ClassRuns
from lttta.auto.clusters import Clusters
from lttta.auto.decision import NEW_MIX, UNDECIDED, Decision, Options
from lttta.auto.evidence import TINY, weigh
from lttta.auto.lasting import Lasting
from lttta.auto.padding import plan_sizes
from lttta.auto.passes import Passes, Request
from lttta.auto.reference import inserted
from lttta.auto.rules import decide
from lttta.auto.schedule import Schedule
from lttta.auto.score import Score
from lttta.auto.statistics import early_and_late
from lttta.auto.thresholds import Thresholds
from lttta.auto.views import upside_down
from lttta.auto.window import MASKED, Window
from lttta.auto.windowed import WindowedObjective
from lttta.core.parts import LearnerView, Outcome
from lttta.core.transfers import upload
from lttta.errors import InputError, option, require

PIECE = 32
LOGGED = (
    *("score", "lasting_score", "benefit", "late_benefit", "lean", "content", "change"),
    *("early_concentration", "survival", "blurring", "centred_concentration", "peak"),
    *("sharpening", "sameness", "alignment", "distance", "frozen_peak", "median_lean"),
)


class EvidenceGate(WindowedObjective):
    """Predicts with the frozen model, until there is evidence of a shift that it can undo.

    Args:
        score: What each measure counts for.
        thresholds: What counts as evidence.
        window: How many of the latest images the statistics and the evidence rest on, at most.
        change_t: The value of Student's t at which the spectra have changed, and all starts anew.
        probe_every: One image in this many takes each probe.
        steady: One pass an image, and probes spread out: no view, blend or late statistics.
        class_runs: Whether to notice classes that come in runs, and use them as a prior.
        cluster_weight: The most that similar images' votes count for, in centred logits.
        matches: A reference's norms share the strength of this many full ones.
    """

    classifies_only = True

    def __init__(
        self,
        score: Score,
        thresholds: Thresholds,
        window: int,
        change_t: float,
        probe_every: int,
        steady: bool = False,
        class_runs: bool = True,
        cluster_weight: float = 8.0,
        matches: float = 2.5,
    ) -> None:
        super().__init__(window, change_t, probe_every, steady)
        if window < (least := 2 * max(1, thresholds.fewest_images) * probe_every):
            raise InputError(
                f"A window of {window} images holds too few probes ever to adapt. Raise "
                f"{option('model.objective.window')} to {least}, or lower "
                f"{option('model.objective.probe_every')}."
            )
        require("objective.cluster_weight", cluster_weight, 0, 100)
        require("objective.matches", matches, 0.01)
        self.score, self.thresholds, self.class_runs = score, thresholds, class_runs
        self.cluster_weight, self.matches = cluster_weight, matches

    def prepare(self, learner: LearnerView) -> None:
        (early, late), strength = early_and_late(learner.network), 1.0
        if borrowed := any(inserted(learner.network)):
            # Matching every block in full would take the classes out with the shift.
            early, late, strength = early + late, [], min(1, self.matches / len(early + late))
        self.bank = StatisticsBank(self.size, early, [] if self.steady else late, strength)
        self.window = Window(self.size, learner.classes)
        self.runs = ClassRuns(learner.classes, self.steady)
        clusters = Clusters(self.change_t, self.steady)
        self.centring = Centring(learner.classes, self.size, self.cluster_weight, clusters)
        self.reference = learner.reference
        learned = learner.network.changed
        self.can = Options(learned or bool(early), bool(self.bank.late), not self.steady, borrowed)
        # A reference's norms spread even one class out, so the frozen model takes the probes.
        self.probe_network = "frozen" if borrowed else "early"
        self.schedule = Schedule(self.probe_every, self.size, self.steady, self.can.own)
        if self.steady:
            plan_sizes(learner, self.bank)
        self.decision = Decision("it goes on from learned weights", True) if learned else UNDECIDED
        self.lasting = Lasting(self.size, self.thresholds.fewest_images)
        # The image at which adapting began or ended, and how many it has been applied to.
        self.since = self.adapted = 0

    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        outcome = super().forward(learner, images)
        decision = self.decision
        flags = {"adapting": decision.adapting, "late_statistics": decision.late}
        flags |= {"centred": decision.centred, "class_runs": self._uses_prior}
        learner.signals.update({name: float(flag) for name, flag in flags.items()})
        fit = self.centring.clusters.fit
        learner.signals["cluster_strength"] = fit.strength if fit else 0.0
        if self.reference is not None and self.window.count:
            learner.signals["reference_distance"] = self._reference_distance()
        return outcome

    def _admitted(self, learner: LearnerView, images: Tensor, slots: np.ndarray) -> Outcome:
        passes = Passes(learner, self.bank, self.window, images, slots, self.can.early)
        probed, before = self._probe(passes), self.decision
        # Another way of adapting would take another pass, and can wait for the next batch.
        waits = self.steady and before.adapting and not before.unsettled
        logits = self._predict(passes) if waits else None
        distance = float(passes.read(self.bank.distance())) if probed else 0.0
        # A new mix of classes shows without probes.
        looks = probed or (self.steady and (slots % self.probe_every == 0).any())
        if looks and self._mix_changed(passes):
            self._forget(self.window.count)
            self.decision, self.since = NEW_MIX, self.window.end - len(images)
        elif probed:
            self._decide(learner, len(images), distance)
        if logits is None or not self.decision.adapting:
            logits = self._predict(passes)
        if not math.isfinite(logits.amax(1).sum()):
            self._forget_all()
            return Outcome(passes("frozen"))
        self.adapted += len(images) * self.decision.adapting
        with_prior = self.runs(logits, self.window.spectra[slots]) if self.class_runs else logits
        logits = upload(with_prior if self._uses_prior else logits, images.device)
        return Outcome(logits, (), passes.at_hand("frozen"))

    @property
    def _uses_prior(self) -> bool:
        """It would deepen a collapse into one class."""
        return self.runs.found and not self.decision.suspect

    def _probe(self, passes: Passes) -> bool:
        """Make the passes that the evidence needs. Returns whether a round of them is complete."""
        decision, window = self.decision, self.window
        numbers = np.arange(window.end - len(passes.images), window.end)
        pairs, views, controls = self.schedule(numbers, window.start, decision)
        passes.by_likeness = decision.by_likeness
        passes.joins_frozen = self.steady and decision.early
        passes.adds = not (self.steady and self.bank.stocked) or (pairs | views | controls).any()
        network = self._network if self.schedule.in_turn(len(numbers)) else self.probe_network
        passes.make(
            *self._predicting,  # First, so that the probes' statistics rest on the whole batch.
            Request("frozen", rows=pairs),
            Request("early", rows=pairs),
            Request(network, "view", views),
            Request(network, "control", controls),
        )
        passes.probe(network, "view", views)
        passes.probe(network, "control", controls)
        return bool(controls.any())

    def _decide(self, learner: LearnerView, count: int, distance: float) -> None:
        found, before = weigh(self.window, self.probe_network), self.decision
        if found is not None:
            found = found._replace(
                repeats=self.runs.found,
                reference_distance=self._reference_distance() if self.reference else math.nan,
                distance=distance,
            )
            found = found._replace(score=self.score(found, self.can.own))
            found = self.lasting(found, self.window.end)
            learner.signals.update({name: getattr(found, name) for name in LOGGED})
        decision = self.decision = decide(self.thresholds, found, before, self.can)
        if decision.adapting != before.adapting:
            self.since = self.window.end - count
        if (decision.early, decision.centred) != (before.early, before.centred):
            self.centring.clusters.forget()  # Their features are another network's, or stale.
        if found is not None and decision.centred:
            share = decision.frozen_share * (not self.steady) if decision.early else 1
            all_rare = decision.balanced and not found.covers
            self.centring.measure(self.window, share, found.lean, all_rare)

    def _mix_changed(self, passes: Passes) -> bool:
        if not self.decision.adapting or self.runs.found:
            return False
        passes.read(None)
        if self.decision.early and self.steady:  # Only those since it began are all known.
            (logits,) = self.window.of("early")
            return mix_changed(logits[self.since - self.window.end :], self.change_t)
        return mix_changed(self.window.of("frozen")[0], self.change_t)

    def _predict(self, passes: Passes) -> Tensor:
        """On the host."""
        decision = self.decision
        passes.by_likeness = decision.by_likeness
        passes.make(*self._predicting)
        logits, features = passes(self._network), passes.features(self._network)
        if self._averages_view:
            logits = (logits + passes(self._network, "view")) / 2
            features = (features + passes.features(self._network, "view")) / 2
        frozen = passes("frozen") if self._blends else None
        logits, frozen, features = passes.read((logits, frozen, features))
        if frozen is not None:
            if decision.late:  # The late statistics take the lean out of the other logits.
                frozen = frozen - passes.mean_of_similar("frozen")
            share = max(decision.frozen_share, TINY)  # A masked logit times zero would be NaN.
            logits = logits * (1 - share) + frozen * share
        if decision.centred:
            logits = self.centring(logits, features, self.window.count)
        return logits

    def _forget(self, count: int) -> None:
        super()._forget(count)
        self.centring.clusters.keep_latest(self.window.count)
        self.lasting.changed_at = self.window.start
        if self.decision.adapting:
            self.decision = self.decision._replace(on_trial=True)

    @property
    def _network(self) -> str:
        return "late" if self.decision.late else "early" if self.decision.early else "frozen"

    @property
    def _averages_view(self) -> bool:
        return self.decision.adapting and self.decision.mirrored and not self.steady

    @property
    def _blends(self) -> bool:
        return self.decision.early and not self.steady

    @property
    def _predicting(self) -> list[Request]:
        """The passes that a prediction takes under the present decision."""
        view, blend = Request(self._network, "view"), Request("frozen")
        return [Request(self._network), *[view] * self._averages_view, *[blend] * self._blends]

    def status(self) -> str:
        decision, seen = self.decision, self.window.end
        if decision.adapting:
            words = f"adapting since image {self.since + 1:,}, with {decision.actions(self.can)}: "
            words += decision.reason
        else:
            words = f"{decision.reason}: frozen"
        if self._uses_prior:
            words += "; classes come in runs, so recent predictions serve as a prior"
        facts = [f"adapted {self.adapted:,} of {seen:,} images"]
        if self.reference is not None and self.window.count:
            distance = self._reference_distance()
            facts.append(f"the latest lie {distance:.1f} deviations from the reference")
        return f"{words} ({'; '.join(facts)})"

    def _reference_distance(self) -> float:
        """From the reference's mean spectrum to the window's, in the reference's deviations."""
        assert self.reference is not None
        mean, variance = self.reference["spectra"].cpu().numpy()
        gap = self.window.spectra[self.window.slots].mean(0) - mean
        return math.sqrt((gap**2 / (variance + 1e-3)).mean())

    def stream_share(self, norm: nn.Module) -> float:
        return self.bank.strength * (norm in self.bank.early)

    @torch.no_grad()
    def lean(self, model: nn.Module, images: Tensor) -> Tensor:
        logits = torch.cat([model(upside_down(piece)) for piece in images.split(PIECE)])
        return (logits * (logits.abs() < MASKED)).mean(0)

    def get_extra_state(self) -> dict[str, Any]:
        return {"decision": self.decision._asdict(), "since": self.since, "adapted": self.adapted}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.decision = Decision(**state["decision"])
        self.since, self.adapted = state["since"], state["adapted"]
