"""How strongly the evidence says that the stream holds many classes, whatever it predicts."""

import math
from dataclasses import dataclass

from lttta.auto.evidence import Evidence
from lttta.errors import require


@dataclass
class Score:
    """The weights of a logistic regression, which the preset describes."""

    offset: float
    deepening: float
    blurring: float
    crowding: float
    peak: float
    sharpening: float = 0
    frozen_peak: float = 0
    lean: float = 0
    change: float = 0
    restored: float = 0
    distance: float = 0

    def check(self, setting: str) -> None:
        for name, weight in vars(self).items():
            require(f"{setting}.{name}", weight, -1000, 1000)

    def __call__(self, found: Evidence) -> float:
        measures = found._asdict() | {
            "offset": 1,
            # These have no bound, and ever more of them tells ever less.
            "blurring": min(found.blurring, 0.3),
            "lean": min(max(found.lean, 0.45), 0.6),
            "change": found.change / (1 + found.change),
            "restored": min(math.log(found.restored), 0),
            "distance": math.log1p(found.distance),
        }
        return sum(weight * measures[name] for name, weight in vars(self).items())
