"""How far the score lies from its threshold, in standard errors."""

from math import sqrt

from lttta.auto.evidence import TINY, Evidence


class Margin:
    """The score is noisy, and is tried at every batch. So starting and stopping need room."""

    def __init__(self, found: Evidence, least_score: float, score_error: float) -> None:
        # The measures average over the classes too, which helps from about 10 to 100.
        error = score_error / sqrt(found.images * min(max(found.classes / 10, 1), 10))
        self.now = (found.score - least_score) / (error + TINY)
        self.lasting = (found.lasting_score - least_score) / (error + TINY)
        self.windows = found.windows

    @property
    def certain(self) -> bool:
        return min(self.now, self.lasting) > 3

    @property
    def sure(self) -> bool:
        return self.now > 3 or min(self.now, self.lasting) > 2 / sqrt(self.windows)

    @property
    def promising(self) -> bool:
        return self.now > 1

    @property
    def plausible(self) -> bool:
        return self.now > -1

    @property
    def holds(self) -> bool:
        """It may dip, but neither deeply nor for long."""
        return self.possible and max(self.now, self.lasting) > -2

    @property
    def possible(self) -> bool:
        return self.now > -4
