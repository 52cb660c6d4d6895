"""What `auto` does with the stream, and why, in plain words."""

from typing import NamedTuple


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

    @property
    def own(self) -> bool:
        return self.early and not self.borrowed

    @property
    def steady(self) -> bool:
        """Whether probes are spread out, and so come slowly."""
        return not self.blend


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
        doubtful: Whether only the score's error keeps it frozen, so that more probes would help.
        on_trial: Whether it was adapting until a change, and is not yet sure of a shift since.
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
    doubtful: bool = False
    on_trial: bool = False

    @property
    def adapting(self) -> bool:
        return self.early or self.centred

    @property
    def shifted(self) -> bool:
        """Whether the stream is under a shift, or has just been."""
        return self.adapting or self.on_trial

    @property
    def unsettled(self) -> bool:
        return self.doubtful or self.on_trial or self.reason == UNDECIDED.reason

    def actions(self, can: Options) -> str:
        layers = f"in {'all' if self.late else 'the early'} layers"
        how = "moved towards the reference's" if can.borrowed else layers
        statistics = [f"the stream's statistics {how}"] * self.early
        return " and ".join(statistics + ["centred logits"] * self.centred)


UNDECIDED = Decision("too few unrelated images to tell")
ONE_SCENE = Decision("the images are too alike to tell a shift from a scene")
NEW_MIX = Decision("the mix of classes has changed, so it starts anew", suspect=True)
WEIGHING = Decision("a shift is possible, and more images are being probed", doubtful=True)
NO_SHIFT = Decision("no shift found")
FEW_CLASSES = Decision("no shift found that a stream of few classes would not explain")
LIKE_REFERENCE = Decision("the images are like the reference's, and may be of few classes")
NO_BENEFIT = Decision("no shift found that the stream's statistics would undo")
SMALL_MODEL = Decision(
    "the model has too few classes to tell a shift from one common class", suspect=True
)
LEANS = "the predictions lean the same way when the images are upside down"
CHANGES = "they differ enough from the source's to change the predictions"
