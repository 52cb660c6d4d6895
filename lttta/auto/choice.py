"""Which statistics and which centring would help, by the evidence."""

from math import inf

from lttta.auto.decision import (
    CHANGES,
    FEW_CLASSES,
    LEANS,
    NO_BENEFIT,
    NO_SHIFT,
    SMALL_MODEL,
    Decision,
    Options,
)
from lttta.auto.evidence import Evidence
from lttta.auto.margin import EVEN, Margin
from lttta.auto.thresholds import Thresholds

# With two or three classes, any scrambling spreads the predictions evenly, and a control's own bias
# can point along any lean. Nothing then tells a shift from a common class.
FEWEST_CLASSES = 4
# Images within this many of the reference's deviations are like it.
ALIKE = 0.5


class Choice:
    def __init__(self, limits: Thresholds, found: Evidence, before: Decision, can: Options) -> None:
        self.limits, self.found, self.before, self.can = limits, found, before, can
        self.margin = Margin(limits, found, can)
        self.ease = limits.hysteresis if before.shifted else 1
        self.mild, self.clear = limits.mild_shift / self.ease, limits.clear_shift / self.ease

    def __call__(self, many: bool) -> Decision:
        """The decision, given whether the stream holds many classes."""
        limits, found, before, can = self.limits, self.found, self.before, self.can
        small = found.classes < FEWEST_CLASSES
        if small and (self.margin.crowded or found.change < limits.clear_shift):
            return SMALL_MODEL if self.margin.crowded else NO_SHIFT
        changed, clear = self._size_of_shift()
        allowed = limits.most_concentration * (1 + before.balanced)
        balanced = many and found.early_concentration < allowed
        objects, helps = found.content > limits.least_content, self._statistics_help()
        # For objects, the early statistics may stay while the classes come in runs.
        runs = before.early and objects and found.repeats and can.blend
        early = can.early and changed and (many or runs) and helps
        late = early and can.late and balanced and clear and not (found.repeats or found.serial)
        centred = many and not (late or small) and self._centring_helps(clear)
        if not (early or centred):
            if can.early and changed and many and not helps:
                return NO_BENEFIT
            if many or not self.margin.crowded:
                return NO_SHIFT
            return FEW_CLASSES._replace(suspect=self.margin.suspect)
        share = max(limits.least_frozen_share * (late or centred), found.agreement / 2)
        return Decision(
            LEANS if centred else CHANGES,
            early,
            late,
            centred,
            balanced,
            mirrored=found.view_noise < limits.most_view_noise,
            by_likeness=objects,
            frozen_share=share if clear else 0.5,
        )

    @property
    def futile(self) -> bool:
        """The statistics rewrite the logits of many classes, and leave them leaning as before."""
        found = self.found
        rewritten = found.change > found.restored and not found.covers
        return rewritten and found.early_lean * self.limits.hysteresis > found.lean

    def _size_of_shift(self) -> tuple[bool, bool]:
        """Whether the statistics change enough to be used, and whether the shift is a clear one.

        A mild shift looks much like an unusual mix of classes, and gets only an even blend.
        With no blend, its statistics must widen the logits' spread.
        """
        found, can = self.found, self.can
        if can.borrowed and found.reference_distance > ALIKE:  # The shift is there to be seen.
            return True, True
        careful = not (found.covers and (can.blend or found.restored > 1 / self.ease))
        clear = max(found.lean, found.change / (1 + careful)) > self.clear
        least_change = self.mild if found.covers else self.clear
        return found.change > least_change and (clear or not careful), clear

    def _statistics_help(self) -> bool:
        """A head that was trained on a frozen body needs the source's, whatever they are."""
        limits, found, before, can = self.limits, self.found, self.before, self.can
        if before.early and found.repeats:  # A run's class would pass for a lean.
            return True
        # The late ones are measured on every image, so a small shortfall is enough to tell.
        if found.covers and can.own and found.late_benefit < limits.staying_benefit / 4:
            return False
        # Under blur, many classes show a benefit only once the late norms follow too.
        untestable = not found.covers and found.lean > self.clear
        if can.blend and (can.borrowed or untestable):
            return True
        # With neither a lean to undo nor a blend to soften them, they may not fall short at all.
        staying = limits.staying_benefit * (can.blend or found.lean > self.mild)
        least = min(limits.least_benefit, staying if before.early else inf)
        return found.benefit > least and (can.blend or not self.futile)

    def _centring_helps(self, clear: bool) -> bool:
        found = self.found
        if not found.covers:
            return found.lean > self.mild and clear
        leans = min(found.lean, found.median_lean) > self.mild
        # Centring spreads a shift's predictions, and leaves those of half the classes as they are.
        spreads = found.centred_concentration < found.frozen_concentration / 2
        return leans and (spreads or self.before.shifted) and found.frozen_concentration >= EVEN
