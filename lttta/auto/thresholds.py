"""From the evidence to a decision."""

from dataclasses import dataclass
from math import inf, sqrt

from lttta.auto.decision import (
    CHANGES,
    FEW_CLASSES,
    LEANS,
    NO_BENEFIT,
    NO_SHIFT,
    ONE_SCENE,
    SMALL_MODEL,
    UNDECIDED,
    WEIGHING,
    Decision,
    Options,
)
from lttta.auto.evidence import Evidence
from lttta.errors import require

# With two or three classes, any scrambling spreads the predictions evenly, and a control's own bias
# can point along any lean. Nothing then tells a shift from a common class.
FEWEST_CLASSES = 4
# Images within this many of the reference's deviations are like it.
ALIKE = 0.5
# Below this concentration the predictions are evenly spread, so their lean does no harm.
EVEN = 0.016
# A collapse may be a shift's if this much of its lean remains upside down.
SUSPECT_SURVIVAL = 0.8


@dataclass
class Thresholds:
    """What counts as evidence. The preset says what each number does."""

    fewest_images: int
    mild_shift: float
    clear_shift: float
    most_concentration: float
    least_score: float
    staying_score: float
    least_benefit: float
    staying_benefit: float
    least_content: float
    most_lean: float
    most_view_noise: float
    hysteresis: float
    least_frozen_share: float
    score_error: float = 6.5

    def __post_init__(self) -> None:
        ranges = {
            "least_score": (-1000, 1000),
            "staying_score": (-1000, 0),
            "least_benefit": (-1000, 1000),
            "staying_benefit": (-1000, 0),
            "hysteresis": (1, 10),
            "least_frozen_share": (0, 0.5),
        }
        for name, value in vars(self).items():
            low, high = ranges.get(name, (0, inf))
            require(f"objective.thresholds.{name}", value, low, high)

    def decide(self, found: Evidence | None, before: Decision, can: Options) -> Decision:
        if found is not None and self._one_scene(found):
            return ONE_SCENE._replace(suspect=self._suspect(found))
        if before.paused:
            before = before._replace(centred=True, paused=False)
            if found is not None and self._loses_credit(found, before, can):
                before = UNDECIDED
        if found is None or found.images < self._images_needed(found, before, can):
            return self._meanwhile(found, before, can)
        decision = self._choose(found, before, can)
        if decision.adapting and not (before.adapting or self._sure(found)):
            return WEIGHING._replace(suspect=self._suspect(found))
        return decision

    def _one_scene(self, found: Evidence) -> bool:
        """Its images hardly differ, or each is like the last. A few can seem so by chance."""
        related = found.probes > 4 * found.images + self.fewest_images
        return related or found.lean > self.most_lean * max(1, self.fewest_images / found.probes)

    def _loses_credit(self, found: Evidence, before: Decision, can: Options) -> bool:
        """After a change, centring needs new proof, unless a collapse hides the classes."""
        if found.images < self._images_needed(found, before, can):
            return found.windows > 1
        collapsed = found.frozen_concentration + 1 / found.classes > 1 / 2 and found.survival > 1
        return found.covers and not collapsed

    def _images_needed(self, found: Evidence, before: Decision, can: Options) -> float:
        """Steady probes come slowly, so after a change a good score serves a little sooner."""
        promising = found.score > self.least_score or self._evident(found)
        hasty = before.adapting and promising and not can.blend
        return self.fewest_images * (2 / 3 if hasty else 1 + self._risky(found, before))

    def _meanwhile(self, found: Evidence | None, before: Decision, can: Options) -> Decision:
        """One shift often follows another, so the early norms go on, and centring only pauses.

        With no blend to soften them, they stop as soon as they seem to do little, or harm.
        """
        goes_on = before.early
        if found is not None and found.images >= self.fewest_images / 3 and not can.blend:
            useful = found.change >= self.clear_shift and not self._futile(found)
            goes_on = goes_on and useful and self._may_stay(found, can)
        if not goes_on:
            suspect = found is not None and self._suspect(found)
            return UNDECIDED._replace(suspect=suspect, paused=before.centred and not before.early)
        return before._replace(late=False, centred=False, reason="awaiting new evidence")

    def _choose(self, found: Evidence, before: Decision, can: Options) -> Decision:
        small = found.classes < FEWEST_CLASSES
        if small and (self._crowded(found) or found.change < self.clear_shift):
            return SMALL_MODEL if self._crowded(found) else NO_SHIFT
        changed, clear = self._size_of_shift(found, before, can)
        maybe_many = self._may_hold_many_classes(found, before, can)
        allowed = self.most_concentration * (1 + before.balanced)
        balanced = maybe_many and found.early_concentration < allowed
        # For objects, the early statistics may stay while the classes come in runs.
        runs = before.early and found.content > self.least_content and found.repeats and can.blend
        helps = self._statistics_help(found, before, can)
        early = can.early and changed and (maybe_many or runs) and helps
        late = early and can.late and balanced and clear and not (found.repeats or found.serial)
        centred = maybe_many and not (late or small) and self._centring_helps(found, before, clear)
        # If the stream's statistics are as good as the model's own, the lean is its own too.
        unshifted = can.own and found.change < self._mild(before)
        if unshifted or not (early or centred):
            if can.early and changed and maybe_many and not helps:
                return NO_BENEFIT
            if maybe_many or not self._crowded(found):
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

    def _size_of_shift(self, found: Evidence, before: Decision, can: Options) -> tuple[bool, bool]:
        """Whether the statistics change enough to be used, and whether the shift is a clear one.

        A mild shift looks much like an unusual mix of classes, and gets only an even blend.
        With no blend, its statistics must widen the logits' spread.
        """
        if can.borrowed and found.reference_distance > ALIKE:  # The shift is there to be seen.
            return True, True
        careful = not (found.covers and (can.blend or found.restored > 1 / self._ease(before)))
        clear = max(found.lean, found.change / (1 + careful)) > self._clear(before)
        least_change = self._mild(before) if found.covers else self._clear(before)
        return found.change > least_change and (clear or not careful), clear

    def _statistics_help(self, found: Evidence, before: Decision, can: Options) -> bool:
        """A head that was trained on a frozen body needs the source's, whatever they are."""
        if before.early and found.repeats:  # A run's class would pass for a lean.
            return True
        # The late ones are measured on every image, so a small shortfall is enough to tell.
        if found.covers and can.own and found.late_benefit < self.staying_benefit / 4:
            return False
        # Under blur, many classes show a benefit only once the late norms follow too.
        untestable = not found.covers and found.lean > self._clear(before)
        if can.blend and (can.borrowed or untestable):
            return True
        # With neither a lean to undo nor a blend to soften them, they may not fall short at all.
        staying = self.staying_benefit * (can.blend or found.lean > self._mild(before))
        least = min(self.least_benefit, staying if before.early else inf)
        return found.benefit > least and (can.blend or not self._futile(found))

    def _centring_helps(self, found: Evidence, before: Decision, clear: bool) -> bool:
        leans = found.lean > self._mild(before)
        if not found.covers:
            return leans and clear
        leans = leans and found.median_lean > self._mild(before)
        # Centring spreads a shift's predictions, and leaves those of half the classes as they are.
        spreads = found.centred_concentration < found.frozen_concentration / 2
        return leans and (spreads or before.adapting) and found.frozen_concentration >= EVEN

    def _may_hold_many_classes(self, found: Evidence, before: Decision, can: Options) -> bool:
        if self._evident(found):
            return True
        # For textures there is no control, so the model's own statistics must remove the lean.
        textures = can.own and found.content <= self.least_content
        doubtful = textures and found.covers and found.early_lean > self.mild_shift
        # Where the control does even less than the view, an earlier shift earns no credit.
        blind = doubtful and found.content < 1 and can.blend  # Steady probes measure it poorly.
        if blind and self._crowded(found) and not self._sure(found):
            return False
        doubtful = doubtful or found.reference_distance < ALIKE
        if doubtful and self._risky(found, before):
            return False
        if self._possible(found.score, found):
            return True
        return before.adapting and self._may_stay(found, can)

    def _sure(self, found: Evidence) -> bool:
        """The score is tried again at every batch, so it needs a wide margin."""
        error = self._error(found)
        lasting = min(found.score, found.lasting_score) - 2 * error / sqrt(found.windows)
        return self._evident(found) or max(lasting, found.score - 3 * error) > self.least_score

    def _may_stay(self, found: Evidence, can: Options) -> bool:
        """With the model's own statistics the score has more to go by, and may only dip."""
        lasts = not can.own or self._possible(max(found.score, found.lasting_score), found)
        stays = lasts and found.score + self._error(found) > self.staying_score
        return stays or self._evident(found)

    def _possible(self, score: float, found: Evidence) -> bool:
        return score + 2 * self._error(found) > self.least_score

    def _error(self, found: Evidence) -> float:
        """The measures average over the classes too, which helps from about 10 to 100."""
        return self.score_error / sqrt(found.images * min(max(found.classes / 10, 1), 10))

    def _evident(self, found: Evidence) -> bool:
        """Many classes are there to be seen."""
        return not found.covers and found.frozen_concentration < EVEN

    def _ease(self, before: Decision) -> float:
        return self.hysteresis if before.adapting else 1

    def _mild(self, before: Decision) -> float:
        return self.mild_shift / self._ease(before)

    def _clear(self, before: Decision) -> float:
        return self.clear_shift / self._ease(before)

    def _futile(self, found: Evidence) -> bool:
        """The statistics rewrite the logits of many classes, and leave them leaning as before."""
        rewritten = found.change > found.restored and not found.covers
        return rewritten and found.early_lean * self.hysteresis > found.lean

    def _suspect(self, found: Evidence) -> bool:
        return self._crowded(found) and found.survival > SUSPECT_SURVIVAL

    def _crowded(self, found: Evidence) -> bool:
        return found.frozen_concentration > self.most_concentration

    def _risky(self, found: Evidence, before: Decision) -> bool:
        """To leave a frozen model that sees few classes takes more evidence than anything else."""
        return self._crowded(found) and not before.adapting
