"""How strongly the evidence says that the stream holds many classes, whatever it predicts."""

import math
from dataclasses import dataclass

from lttta.auto.evidence import Evidence
from lttta.errors import require


@dataclass
class Score:
    """The weights of a logistic regression, which the preset describes.

    Each measure is clipped where more of it is no further evidence.
    """

    offset: float
    survival: float
    blurring: float
    crowding: float
    peak: float
    sharpening: float
    sameness: float
    alignment: float
    change: float
    distance: float
    frozen_peak: float

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require(f"objective.score.{name}", value, -1000, 1000)

    def __call__(self, found: Evidence, own_statistics: bool) -> float:
        """The last four measures compare with the statistics that the model was trained with."""
        score = (
            self.offset
            + self.survival * _clip(found.survival, 0.5, 1.15)
            + self.blurring * _clip(found.blurring, -0.2, 0.3)
            + self.crowding * _clip(found.centred_concentration, 0, 0.15)
            + self.peak * min(found.peak, 1.3 if own_statistics else 0.8)
        )
        if not own_statistics:
            return (
                score
                + self.sharpening * _clip(found.sharpening, -0.5, 0.5)
                + self.sameness * (_clip(found.sameness, 0, 0.5) - 0.5)
            )
        return (
            score
            + self.alignment * _clip(found.alignment, -0.3, 1.5)
            + self.change * min(found.change - 1, 0)
            + self.distance * min(found.distance, 2)
            + self.frozen_peak * min(found.frozen_peak, 1.5)
        )


def _clip(value: float, low: float, high: float) -> float:
    """A measure that is unknown counts as the middle of its range."""
    return (low + high) / 2 if math.isnan(value) else min(max(value, low), high)
