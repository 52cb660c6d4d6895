"""How strongly the evidence says that the stream holds many classes, whatever it predicts."""

import math
from dataclasses import dataclass

from lttta.auto.evidence import Evidence
from lttta.errors import require

# For a model with no statistics of its own, and for one with BatchNorm.
Weights = tuple[float, float]


@dataclass
class Score:
    """The weights of two logistic regressions, which the preset describes."""

    offset: Weights
    deepening: Weights
    blurring: Weights
    crowding: Weights
    peak: Weights
    sharpening: Weights
    frozen_peak: Weights
    lean: Weights
    change: Weights
    restored: Weights
    distance: Weights

    def __post_init__(self) -> None:
        for name, weights in vars(self).items():
            for weight in weights:
                require(f"objective.score.{name}", weight, -1000, 1000)

    def __call__(self, found: Evidence, own_statistics: bool) -> float:
        measures = found._asdict() | {
            "offset": 1,
            # These have no bound, and ever more of them tells ever less.
            "blurring": min(found.blurring, 0.3),
            "lean": min(found.lean, 0.6),
            "change": found.change / (1 + found.change),
            "restored": min(math.log(found.restored), 0),
            "distance": math.log1p(found.distance),
        }
        return sum(weights[own_statistics] * measures[name] for name, weights in vars(self).items())
