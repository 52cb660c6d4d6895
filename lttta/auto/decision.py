"""From the evidence to what is done, with the reason in plain words."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from lttta.auto.evidence import Evidence
from lttta.errors import require


class Means(NamedTuple):
    """Whether there are early and late norms to adapt, and time to blend in the frozen model."""

    early: bool
    late: bool
    blend: bool


class Decision(NamedTuple):
    """With none of `early`, `late` and `centred`, the frozen model predicts.

    Attributes:
        early: Whether the early norms use the stream's statistics.
        late: Whether the late norms do too.
        centred: Whether the shift's lean is taken out of the logits.
        mirrored: Whether the view may be averaged in.
        by_likeness: Whether similar images count for more in the statistics.
        frozen_share: The frozen model's share of the logits.
    """

    reason: str
    early: bool = False
    late: bool = False
    centred: bool = False
    balanced: bool = False
    mirrored: bool = False
    by_likeness: bool = False
    frozen_share: float = 0.5

    @property
    def adapting(self) -> bool:
        return self.early or self.centred

    @property
    def actions(self) -> str:
        layers = "all" if self.late else "the early"
        statistics = [f"the stream's statistics in {layers} layers"] * self.early
        return " and ".join(statistics + ["centred logits"] * self.centred)


UNDECIDED = Decision("too few unrelated images to tell")


@dataclass
class Thresholds:
    """What counts as evidence. The preset says what each number does."""

    fewest_images: int
    least_change: float
    most_concentration: float
    least_recovery: float
    least_content: float
    least_survival: float
    most_lean: float
    most_view_noise: float
    hysteresis: float
    least_frozen_share: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            low, high = {"hysteresis": (1, 10), "least_frozen_share": (0, 0.5)}.get(name, (0, inf))
            require(f"objective.thresholds.{name}", value, low, high)

    def decide(self, found: Evidence | None, before: Decision, can: Means, runs: bool) -> Decision:
        """`runs` says whether the predictions come in runs of a class."""
        if found is None or found.images < self.fewest_images:
            # One shift often follows another, and the early norms alone do little harm.
            interim = before._replace(late=False, centred=False, reason="awaiting new evidence")
            return interim if before.early else UNDECIDED
        slack = self.hysteresis if before.adapting else 1
        objects = found.content > self.least_content
        # Under a mild shift, the stream's statistics help only in a blend with the frozen model.
        least_change = self.least_change / (1 if can.blend else 1 - self.least_frozen_share)
        changed = found.change > least_change / slack
        leaning = found.lean > self.least_change / slack
        crowded = found.frozen_concentration > self.most_concentration

        # A small lean has no direction to speak of, and so no survival.
        survival = found.survival + found.survival_error * before.adapting
        recovery = found.restored * (min(survival, self.hysteresis) if leaning else 1)
        recovered = recovery > self.least_recovery / slack
        spread = found.early_concentration < self.most_concentration * (1 + before.balanced)
        balanced = recovered and spread
        survives = leaning and found.survival + found.survival_error > self.least_survival
        surely = before.centred or found.survival - found.survival_error > self.least_survival
        artefact = survives and surely and objects and crowded and found.lean < self.most_lean
        harmless = found.early_concentration < found.frozen_concentration + self.most_concentration

        early = can.early and (
            (changed and (balanced or objects and recovered) or artefact)
            and harmless
            or (changed and objects and runs)
        )
        late = can.late and early and balanced and not (runs or found.in_runs)
        centred = (artefact or survives and balanced) and not late
        if not (early or centred):
            few = crowded and not balanced
            return Decision("the stream may hold only a few classes" if few else "no shift found")
        return Decision(
            "the predictions lean the same way upside down"
            if centred
            else "those statistics change the predictions",
            early,
            late,
            centred,
            balanced,
            mirrored=found.view_noise < self.most_view_noise,
            by_likeness=objects,
            frozen_share=max(self.least_frozen_share * (late or centred), found.agreement / 2),
        )
