"""The numbers that the decision goes by."""

from dataclasses import dataclass
from math import inf

from lttta.errors import require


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
    score_error: float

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
