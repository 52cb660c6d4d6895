"""From the evidence to what is done, with the reason in plain words."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from lttta.auto.evidence import TINY, Evidence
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
        balanced: Whether the stream seems to hold many classes.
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
NO_SHIFT = Decision("no shift found")
FEW_CLASSES = Decision("no shift found that a stream of few classes would not explain")
LEANS = "the predictions lean the same way when the images are upside down"
CHANGES = "they differ enough from the source's to change the predictions"


@dataclass
class Thresholds:
    """What counts as evidence. The preset says what each number does."""

    fewest_images: int
    mild_shift: float
    clear_shift: float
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
        if found is None or not self._suffices(found, before):
            # One shift often follows another, and the early norms alone do little harm.
            interim = before._replace(late=False, centred=False, reason="awaiting new evidence")
            return interim if before.early else UNDECIDED
        ease = self.hysteresis if before.adapting else 1
        objects = found.content > self.least_content
        leaning = found.lean > self.mild_shift / ease
        # A mild shift looks much like an unusual mix of classes, and gets only an even blend.
        clear = max(found.lean, found.change / (1 if found.covers else 2)) > self.clear_shift / ease
        least_change = self.mild_shift if found.covers else self.clear_shift
        changed = found.change > least_change / ease and (clear or can.blend and found.covers)
        # A small lean has no direction to speak of, and so no survival.
        survival = found.survival + found.survival_error * before.adapting if leaning else 1
        recovered = found.restored * min(survival, self.hysteresis) > self.least_recovery / ease

        balanced = recovered and self._spread_out(found, before)
        artefact = leaning and objects and self._lean_is_the_shifts(found, before)
        harmless = found.early_concentration < found.frozen_concentration + self.most_concentration
        goes_on = objects and (runs or before.early and recovered)
        early = can.early and (harmless or runs) and (artefact or changed and (balanced or goes_on))
        late = can.late and early and balanced and clear and not (runs or found.in_runs)
        survives = leaning and found.survival + found.survival_error > self.least_survival
        centred = not late and survives and (artefact or balanced and clear)
        if not (early or centred):
            return FEW_CLASSES if self._crowded(found) and not balanced else NO_SHIFT
        share = max(self.least_frozen_share * (late or centred), found.agreement / 2)
        return Decision(
            LEANS if centred else CHANGES,
            early,
            late,
            centred,
            balanced,
            mirrored=found.view_noise < self.most_view_noise,
            by_likeness=objects,
            frozen_share=share if clear else 0.5,
        )

    def _crowded(self, found: Evidence) -> bool:
        return found.frozen_concentration > self.most_concentration

    def _suffices(self, found: Evidence, before: Decision) -> bool:
        """To leave a frozen model that sees few classes is the riskiest step, and needs more."""
        risky = self._crowded(found) and not before.adapting
        return found.images >= self.fewest_images * (1 + risky)

    def _spread_out(self, found: Evidence, before: Decision) -> bool:
        if before.balanced:
            return found.early_concentration < 2 * self.most_concentration
        # A few images' concentration is uncertain by about this much.
        doubt = self._crowded(found) * 0.75 / found.images
        return found.early_concentration + doubt < self.most_concentration

    def _lean_is_the_shifts(self, found: Evidence, before: Decision) -> bool:
        # The less content the control takes out, the less its survival says.
        errors = -1 if before.centred else max(1, 1 / max(found.content - 1, TINY))
        surely = found.survival - errors * found.survival_error > self.least_survival
        return surely and self._crowded(found) and found.lean < self.most_lean
