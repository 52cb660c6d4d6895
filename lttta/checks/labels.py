"""Whether labels are numbered as the model numbers its classes.

A shift makes a model wrong at random, or pushes every image to one class. A wrong numbering makes
it wrong in a way that one renumbering undoes, for several labels at once.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from lttta.checks.refusal import refusal
from lttta.core.network import Network
from lttta.data import StreamData, sampling
from lttta.data.classes import Reading

# Images are looked at in rounds, until a numbering is cleared or shown to be wrong.
ROUND, MOST_IMAGES = 16, 192
# How many deviations beyond chance a renumbering must gain.
SURE = 3.5
# An order that is not a usual one can be learned only for so many labels.
FEWEST_LABELS, MOST_LABELS = 3, 48

Pairs = list[tuple[int, int]]  # Labels and predictions.


def check_labels(frozen: Network, data: StreamData) -> None:
    @cache
    def predicted(labels: frozenset[int], first: int) -> Pairs:
        rows = sampling.draw(data.visits, first + ROUND, labels)[first:]
        images, truths = sampling.read(rows, data.image_size)
        if len(images) < 2:
            return []
        return list(zip(truths.tolist(), frozen.classify(images).tolist(), strict=True))

    def rounds(labels: frozenset[int]) -> Iterator[Pairs]:
        pairs: Pairs = []
        for first in range(0, MOST_IMAGES, ROUND):
            pairs = pairs + predicted(labels, first)
            yield pairs

    present = frozenset(label for visit in data.visits for label in set(visit.labels.tolist()))
    for reading in data.catalog.readings:
        disputed = frozenset(label for label in present if reading.classes.get(label) != label)
        _try_reading(reading, rounds(disputed))
    if FEWEST_LABELS <= len(present) <= MOST_LABELS:
        _try_any_order(rounds(present))


def _try_reading(reading: Reading, rounds: Iterable[Pairs]) -> None:
    for pairs in rounds:
        gain = _gain(pairs, reading.classes)
        if gain >= SURE:
            raise _misnumbered(reading, pairs)
        if gain < 1:
            return


def _try_any_order(rounds: Iterable[Pairs]) -> None:
    """An order is learned from the earlier half of the images, and tried on the later."""
    for pairs in rounds:
        classes, unseen = _commonest(pairs[: len(pairs) // 2]), pairs[len(pairs) // 2 :]
        labels, predictions = ({pair[side] for pair in pairs} for side in (0, 1))
        if _right(pairs, {}) >= len(pairs) / 2 or len(predictions) < 0.6 * len(labels):
            return
        if _right(unseen, classes) > 0.7 * len(unseen) and _gain(unseen, classes) >= SURE:
            moved = [f"label {k} for class {v}" for k, v in sorted(classes.items()) if k != v]
            message = (
                f"The labels are not in the order of the model's classes: it takes "
                f"{', '.join(moved[:3])}. Give its class names in their order with "
                "--model.classes, or name each label by its class index."
            )
            raise _misnumbered(Reading(classes, message), unseen)
        if len(unseen) >= 3 * len(classes) and _right(unseen, classes) < len(unseen) / 2:
            return


def _right(pairs: Pairs, classes: dict[int, int]) -> int:
    return sum(predicted == classes.get(label, label) for label, predicted in pairs)


def _gain(pairs: Pairs, classes: dict[int, int]) -> float:
    """A sign test's deviations. One label's gain may be a collapse, so the best is left out."""
    won = Counter(label for label, predicted in pairs if label != predicted == classes.get(label))
    lost = sum(label == predicted != classes.get(label, label) for label, predicted in pairs)
    wins = won.total() - max(won.values(), default=0)
    explains = _right(pairs, classes) > len(pairs) / 3
    return (wins - lost) / math.sqrt(wins + lost or 1) if explains else 0.0


def _commonest(pairs: Pairs) -> dict[int, int]:
    """A class for each label, and no class for two."""
    classes: dict[int, int] = {}
    for (label, predicted), _ in Counter(pairs).most_common():
        if label not in classes and predicted not in classes.values():
            classes[label] = predicted
    return classes


def _misnumbered(reading: Reading, pairs: Pairs) -> Exception:
    return refusal(
        f"{reading.message} Of {len(pairs)} images, the frozen model gets {_right(pairs, {})} "
        f"right as they are labelled, and {_right(pairs, reading.classes)} once renumbered."
    )
