"""From the evidence to what is done, with the reason in plain words."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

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
NO_BENEFIT = Decision("no shift found that the stream's statistics would undo")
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
    least_score: float
    staying_score: float
    least_benefit: float
    staying_benefit: float
    least_content: float
    most_lean: float
    most_view_noise: float
    hysteresis: float
    least_frozen_share: float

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
        if found is None or found.images < self.fewest_images * (1 + self._risky(found, before)):
            return self._meanwhile(found, before, can)
        small = found.classes < FEWEST_CLASSES
        if small and (self._crowded(found) or found.change < self.clear_shift):
            return SMALL_MODEL if self._crowded(found) else NO_SHIFT
        ease = self.hysteresis if before.adapting else 1
        # A mild shift looks much like an unusual mix of classes, and gets only an even blend.
        # With no blend, its statistics must widen the logits' spread.
        careful = not (found.covers and (can.blend or found.restored > 1 / ease))
        clear = max(found.lean, found.change / (1 + careful)) > self.clear_shift / ease
        least_change = self.mild_shift if found.covers else self.clear_shift
        changed = found.change > least_change / ease and (clear or not careful)
        if can.borrowed and found.reference_distance > ALIKE:  # The shift is there to be seen.
            clear = changed = True

        many = self._holds_many_classes(found, before, can)
        allowed = self.most_concentration * (1 + before.balanced)
        balanced = many and found.early_concentration < allowed
        # For objects, the early statistics may stay while the classes come in runs.
        runs = before.early and found.content > self.least_content and found.repeats and can.blend
        # A head that was trained on a frozen body needs the source's statistics, whatever they are.
        least_benefit = min(self.least_benefit, self.staying_benefit if before.early else inf)
        # Under blur, many classes show a benefit only once the late norms follow too.
        untestable = not found.covers and found.lean > self.clear_shift / ease
        helps = can.blend and (can.borrowed or untestable) or found.benefit > least_benefit
        helps = helps and (can.blend or not self._futile(found)) or before.early and found.repeats
        early = can.early and changed and (many or runs) and helps
        late = early and can.late and balanced and clear and not (found.repeats or found.serial)
        leans = found.lean > self.mild_shift / ease and (clear or found.covers)
        # Centring spreads a shift's predictions, and leaves those of half the classes as they are.
        spreads = found.centred_concentration < found.frozen_concentration / 2
        leans = leans and (spreads or before.adapting or not found.covers)
        harmless = found.covers and found.frozen_concentration < EVEN
        centred = many and leans and not (late or small or harmless)
        # If the stream's statistics are as good as the model's own, the lean is its own too.
        unshifted = can.early and not can.borrowed and found.change < self.mild_shift / ease
        if unshifted or not (early or centred):
            if can.early and changed and many and not helps:
                return NO_BENEFIT
            if many or not self._crowded(found):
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

    def _holds_many_classes(self, found: Evidence, before: Decision, can: Options) -> bool:
        if not found.covers and found.frozen_concentration < EVEN:  # They are there to be seen.
            return True
        # For textures there is no control, so the model's own statistics must remove the lean.
        textures = can.early and not can.borrowed and found.content <= self.least_content
        doubtful = textures and found.covers and found.early_lean > self.mild_shift
        doubtful = doubtful or found.reference_distance < ALIKE
        if found.lean > self.most_lean or doubtful and self._risky(found, before):
            return False
        # The first few probes after a change give a rough score.
        staying = self.staying_score * max(1, 2 * self.fewest_images / found.images)
        return found.score > min(self.least_score, staying if before.adapting else inf)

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
