"""Whether labels are numbered as the model numbers its classes.

A shift makes a model wrong at random, or pushes every image to one class. A wrong numbering makes
it wrong in a way that one renumbering undoes, for several labels at once.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice

from lttta.checks.refusal import refusal
from lttta.core.network import Network
from lttta.data import StreamData, sampling
from lttta.data.classes import Reading

# Images are looked at in rounds, until a numbering is cleared or shown to be wrong.
ROUND, MOST_IMAGES = 16, 192
# How many deviations beyond chance a renumbering must gain.
SURE = 3.5
# The share of the images that it must get right, if it is a usual one and if it was guessed.
EXPLAINS, EXPLAINS_GUESSED = 1 / 3, 0.6
# Guessing takes a few images of every label.
MOST_LABELS = 48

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
        disputed = frozenset(
            label for label in present if reading.classes.get(label, label) != label
        )
        _try_reading(reading, rounds(disputed))
    if 2 <= len(present) <= MOST_LABELS:
        reading = _guess_order(next(islice(rounds(present), len(present) * 3 // 2 // ROUND, None)))
        if len(reading.classes) > 1:
            _try_reading(reading, rounds(frozenset(reading.classes)), EXPLAINS_GUESSED)


def _try_reading(reading: Reading, rounds: Iterable[Pairs], explains: float = EXPLAINS) -> None:
    for pairs in rounds:
        gain = _gain(pairs, reading.classes)
        if gain < 1 or _right(pairs, reading.classes) <= explains * len(pairs):
            return
        if gain >= SURE:
            raise _misnumbered(reading, pairs)


def _guess_order(pairs: Pairs) -> Reading:
    """Among the labels that were never predicted right, a class for each and none for two."""
    never_right = {label for label, _ in pairs} - {label for label, each in pairs if label == each}
    classes: dict[int, int] = {}
    for (label, predicted), _ in Counter(pairs).most_common():
        free = label not in classes and predicted not in classes.values()
        if free and {label, predicted} <= never_right:
            classes[label] = predicted
    moved = [f"label {label} for class {other}" for label, other in sorted(classes.items())]
    return Reading(
        classes,
        f"The labels are not in the order of the model's classes: it takes {', '.join(moved[:3])}. "
        "Give its class names in their order with --model.classes, or name each label by its "
        "class index.",
    )


def _right(pairs: Pairs, classes: dict[int, int]) -> int:
    return sum(predicted == classes.get(label, label) for label, predicted in pairs)


def _gain(pairs: Pairs, classes: dict[int, int]) -> float:
    """A sign test's deviations. One label's gain may be a collapse, so the best is left out."""
    won = Counter(label for label, predicted in pairs if predicted == classes[label])
    wins, losses = won.total() - max(won.values(), default=0), _right(pairs, {})
    return (wins - losses) / math.sqrt(wins + losses or 1)


def _misnumbered(reading: Reading, pairs: Pairs) -> Exception:
    return refusal(
        f"{reading.message} Of {len(pairs)} images, the frozen model gets {_right(pairs, {})} "
        f"right as they are labelled, and {_right(pairs, reading.classes)} once renumbered."
    )
