"""From the evidence to what is done, with the reason in plain words."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from lttta.auto.evidence import TINY, Evidence
from lttta.errors import require

# With two or three classes, any scrambling spreads the predictions evenly, and a control's own bias
# can point along any lean. Neither way of telling a shift from a common class then works.
FEWEST_CLASSES = 4
# More is the control's own bias, and no further evidence.
MOST_SURVIVAL = 1.15
# Under a shift, the frozen logits still differ between images much as the adapted ones do.
LEAST_CORRELATION = 0.55
# A control is strong below this slope. One or two classes give a lean above this.
MOST_KEPT, MODERATE_LEAN = 0.5, 0.75
# Images within this many of the reference's deviations are like it.
ALIKE = 0.5
# Below this concentration the predictions are evenly spread, so their lean does no harm.
EVEN = 0.016


class Options(NamedTuple):
    """What there is to adapt with.

    Attributes:
        early: Whether there are early norms; `late` likewise.
        blend: Whether there is time to blend in the frozen model.
        borrowed: Whether the norms' statistics are a reference's, and not the model's own.
    """

    early: bool
    late: bool
    blend: bool
    borrowed: bool = False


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
        suspect: Whether the predictions crowd for a reason that may be a shift's.
    """

    reason: str
    early: bool = False
    late: bool = False
    centred: bool = False
    balanced: bool = False
    mirrored: bool = False
    by_likeness: bool = False
    frozen_share: float = 0.5
    suspect: bool = False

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
SMALL_MODEL = Decision(
    "the model has too few classes to tell a shift from one common class", suspect=True
)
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
    recentring: float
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

    def decide(self, found: Evidence | None, before: Decision, can: Options) -> Decision:
        if found is None or found.images < self.fewest_images * (1 + self._risky(found, before)):
            return self._meanwhile(found, before, can)
        small = found.classes < FEWEST_CLASSES
        if small and (self._crowded(found) or found.change < self.clear_shift):
            return SMALL_MODEL if self._crowded(found) else NO_SHIFT
        ease = self.hysteresis if before.adapting else 1
        # A mild shift looks much like an unusual mix of classes, and gets only an even blend.
        careful = not (found.covers and can.blend)
        clear = max(found.lean, found.change / (1 + careful)) > self.clear_shift / ease
        least_change = self.mild_shift if found.covers else self.clear_shift
        changed = found.change > least_change / ease and (clear or not careful)
        if can.borrowed and found.reference_distance > ALIKE:  # The shift is there to be seen.
            clear = changed = True

        balanced = self._holds_many_classes(found, before, can, ease)
        artefact = self._lean_is_the_shifts(found, before, can, ease)
        early = artefact or changed and (balanced or self._goes_on(found, before, can, ease))
        # Statistics that crowd the predictions have broken the model.
        allowed = self.most_concentration * (1 + before.balanced)
        broken = found.early_concentration > found.frozen_concentration + allowed
        broken = broken or not can.blend and self._futile(found)
        early = early and can.early and (found.repeats or not broken)
        late = early and can.late and balanced and clear and not (found.repeats or found.serial)
        survives = self._survives(found, ease, errors=0 if clear or before.centred else 1)
        survives = survives or early and not found.covers  # No class is common enough to lean.
        centred = artefact or balanced and (clear or found.covers) and survives
        centred = centred or self._beats_a_strong_control(found, before, can, ease)
        harmless = found.covers and found.frozen_concentration < EVEN
        centred = centred and not (late or small or harmless)
        # If the stream's statistics are as good as the model's own, the lean is its own too.
        unshifted = can.early and not can.borrowed and found.change < self.mild_shift / ease
        if unshifted or not (early or centred):
            if balanced or not self._crowded(found):
                return NO_SHIFT
            return FEW_CLASSES._replace(suspect=self._suspect(found))
        share = max(self.least_frozen_share * (late or centred), found.agreement / 2)
        return Decision(
            LEANS if centred else CHANGES,
            early,
            late,
            centred,
            balanced,
            mirrored=found.view_noise < self.most_view_noise,
            by_likeness=found.content > self.least_content,
            frozen_share=share if clear else 0.5,
        )

    def _meanwhile(self, found: Evidence | None, before: Decision, can: Options) -> Decision:
        """One shift often follows another, so the early norms go on.

        With no blend to soften them, they stop as soon as they seem to do little, or harm.
        """
        known = found is not None and found.images >= self.fewest_images / 3 and not can.blend
        useless = found and known and (found.change < self.clear_shift or self._futile(found))
        if useless or not before.early:
            return UNDECIDED._replace(suspect=found is not None and self._suspect(found))
        return before._replace(late=False, centred=False, reason="awaiting new evidence")

    def _holds_many_classes(
        self, found: Evidence, before: Decision, can: Options, ease: float
    ) -> bool:
        """The first way to leave the frozen model: the early statistics bring the classes back."""
        most = self.most_concentration * (1 + before.balanced)
        least = self.least_recovery / ease
        if self._risky(found, before):
            most -= 0.75 / found.images  # About the error of a few images' concentration.
            # For textures there is no control, so the statistics must remove the whole lean.
            textures = found.covers and found.content <= self.least_content
            scrambled = self._scrambled(found)
            if (
                found.reference_distance < ALIKE
                or scrambled
                or textures
                and found.early_lean > self.mild_shift
            ):
                return False
        leaning = can.early and not can.borrowed and found.lean > self.clear_shift
        if not before.balanced and (leaning or self._risky(found, before)) and found.distance < 1:
            # The images could be one of the source's classes, and to merely recentre and stretch
            # that class's logits would also spread them out.
            least = max(least, self.recentring * found.correlation**2)
        return found.early_concentration < most and self._recovery(found, before, ease) > least

    def _lean_is_the_shifts(
        self, found: Evidence, before: Decision, can: Options, ease: float
    ) -> bool:
        """The second way: the predictions crowd, and do so upside down too."""
        testable = found.content > self.least_content / (ease if before.centred else 1)
        testable = testable and found.lean < self.most_lean
        near = found.distance < self.hysteresis**2
        if self._risky(found, before) and can.early and not can.borrowed and near:
            # A class's colour survives upside down too. Images within the source's range may be
            # one class, unless adapting turns all of their lean into differences.
            testable = testable and found.restored * min(found.survival, MOST_SURVIVAL) >= 1
        if self._risky(found, before) and found.change > self.mild_shift:
            # One class of texture can pass for objects by chance, but statistics then flatten it.
            doubtful = found.content < self.least_content * self.hysteresis**2
            if doubtful and (found.restored < self.least_recovery or self._scrambled(found)):
                return False
        # The less content the control takes out, the less its survival says.
        errors = 0 if before.centred else 1 + max(1, 1 / max(found.content - 1, TINY))
        return testable and self._crowded(found) and self._survives(found, ease, errors)

    def _beats_a_strong_control(
        self, found: Evidence, before: Decision, can: Options, ease: float
    ) -> bool:
        """Less survival will do if the control takes out most content, and several classes show."""
        testable = found.covers and not can.early and found.content_kept < MOST_KEPT * ease
        survival = found.survival + found.survival_error * (1 if before.centred else -1)
        moderate = self.mild_shift / ease < found.lean < MODERATE_LEAN * ease
        return testable and moderate and survival > self.least_survival / self.hysteresis

    def _goes_on(self, found: Evidence, before: Decision, can: Options, ease: float) -> bool:
        """For objects, the early statistics may stay while the stream narrows to a few classes."""
        recovered = self._recovery(found, before, ease) > self.least_recovery / ease
        objects = found.content > self.least_content
        return before.early and objects and (recovered or found.repeats and can.blend)

    def _survives(self, found: Evidence, ease: float, errors: float = 0) -> bool:
        """Given the benefit of one standard error, less `errors` of them."""
        survival = found.survival + (1 - errors) * found.survival_error
        return found.lean > self.mild_shift / ease and survival > self.least_survival

    def _recovery(self, found: Evidence, before: Decision, ease: float) -> float:
        if found.lean <= self.mild_shift / ease:  # Too small to have a direction that survives.
            return found.restored
        survival, error = found.survival, found.survival_error
        survival = survival + error if before.adapting else min(survival, max(1, survival - error))
        return found.restored * min(survival, MOST_SURVIVAL)

    def _futile(self, found: Evidence) -> bool:
        """The statistics rewrite the logits of many classes, and leave them leaning as before."""
        rewritten = found.change > found.restored and not found.covers
        return rewritten and found.early_lean * self.hysteresis > found.lean

    def _scrambled(self, found: Evidence) -> bool:
        """Statistics can blow one class's noise up into logits that are all new."""
        return found.covers and found.correlation < LEAST_CORRELATION and found.restored < 1.2

    def _suspect(self, found: Evidence) -> bool:
        survival = found.survival + found.survival_error
        return self._crowded(found) and survival > self.least_survival / self.hysteresis

    def _crowded(self, found: Evidence) -> bool:
        return found.frozen_concentration > self.most_concentration

    def _risky(self, found: Evidence, before: Decision) -> bool:
        """To leave a frozen model that sees few classes takes more evidence than anything else."""
        return self._crowded(found) and not before.adapting
