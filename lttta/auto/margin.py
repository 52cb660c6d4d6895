"""Whether the score, with its error, shows a stream of many classes."""

from math import sqrt

from lttta.auto.decision import Options
from lttta.auto.evidence import Evidence
from lttta.auto.thresholds import Thresholds

# Below this concentration the predictions are evenly spread, so their lean does no harm.
EVEN = 0.016
# A collapse may be a shift's if this much of its lean remains upside down.
SUSPECT_SURVIVAL = 0.8
# In a collapse, two images' features have at least this cosine.
COLLAPSED_SAMENESS = 0.55
# Among many classes, errors scatter widely. So even this concentration may mean a few classes.
SLIGHT_CROWDING = 0.012


class Margin:
    """Leaving the frozen model takes the most, going on after a change less, and staying least."""

    def __init__(self, limits: Thresholds, found: Evidence, can: Options) -> None:
        self.limits, self.found, self.can = limits, found, can
        self.crowded = found.frozen_concentration > limits.most_concentration
        self.above = found.score - limits.least_score
        self.lasting_above = found.lasting_score - limits.least_score
        # The measures average over the classes too. Up to 100, counting on that is unsafe.
        self.error = limits.score_error / sqrt(found.images * min(max(found.classes / 100, 1), 10))
        self.suspect = self.crowded and found.survival > SUSPECT_SURVIVAL
        # Many classes are there to be seen.
        self.evident = not found.covers and found.frozen_concentration < EVEN

    @property
    def possible(self) -> bool:
        return self.evident or self.above > -2 * self.error

    @property
    def sure(self) -> bool:
        """The score is tried again at every batch, so it needs a wide margin."""
        lasts = min(self.above, self.lasting_above) > 2 * self.error / sqrt(self.found.windows)
        # To leave a frozen model that sees few classes takes more images, where they can be had.
        few = self.found.images < self.limits.fewest_images * (2 if self.can.steady else 3)
        return self.evident or (lasts and not (few and self.crowded)) or self.above > 3 * self.error

    @property
    def passes_trial(self) -> bool:
        """Mostly, better than even odds will do. Less does where the classes could not show."""
        found = self.found
        if not found.covers:
            crowds = found.centred_concentration > max(1 / found.classes, SLIGHT_CROWDING)
            return self.sure if crowds else self.stays
        one_class = found.frozen_concentration + 1 / found.classes > 1 / 2
        collapsed = one_class and found.survival > 1 and found.sameness > COLLAPSED_SAMENESS
        # `auto_fast` has few probes, and centring ruins one class within a batch.
        risky = self.crowded and self.can.steady and not self.can.own
        return self.above > (self.error if risky else 0) or (
            collapsed and not self.can.own and found.score > self.limits.staying_score
        )

    @property
    def stays(self) -> bool:
        """With the model's own statistics, the score may only dip."""
        lasts = not self.can.own or max(self.above, self.lasting_above) > -2 * self.error
        above_floor = self.found.score + self.error > self.limits.staying_score
        return self.possible or (lasts and above_floor)

    @property
    def promising(self) -> bool:
        """For the first few probes. If they crowd, one batch of one class could lose much."""
        if self.found.classes > 3 * self.limits.fewest_images and not self.crowded:
            return self.stays  # Those probes could not show that many classes.
        return self.above > (self.error if self.crowded else -self.error)
