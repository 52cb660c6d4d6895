"""Whether a stream's batches suit the method."""

import numpy as np

from lttta.core.assembly import FEWEST_FOR_STATISTICS, needs_mixed_batches, unsuited_batches
from lttta.core.learner import Learner
from lttta.data import StreamData, sampling

# How many batches' labels are looked at; or, with none, how many images are predicted.
BATCHES, IMAGES = 20, 24


def notes_on_batches(learner: Learner, data: StreamData) -> list[str]:
    """Labels are looked at for this note alone, and never reach the method."""
    if not needs_mixed_batches(learner.network, learner.method):
        return []
    if data.batch_size < FEWEST_FOR_STATISTICS:  # The learner says so itself.
        return []
    if data.follow:
        return [unsuited_batches("images that arrive one by one make small batches")]
    if len(learner.network.logits_shape) > 1:
        return []
    plan, fault = data.plan, "this stream's batches hold few of the classes"
    if plan.labels[0][0] >= 0:
        steps = (plan[index] for index in range(min(BATCHES, len(plan))))
        places = (zip(s.segments % len(plan.labels), s.positions, strict=True) for s in steps)
        batches = [[plan.labels[segment][at] for segment, at in batch] for batch in places]
    else:
        images, _ = sampling.read(
            sampling.spread_over(data.stream, range(1), IMAGES), data.image_size
        )
        batches = [learner.frozen.classify(images).tolist()] if len(images) > 1 else []
        fault = "the frozen model sees few of the classes in the first batch"
    return [unsuited_batches(fault)] if _few_classes(batches, learner.classes) else []


def _few_classes(batches: list[list[int]], classes: int) -> bool:
    """By the effective number of classes, against that of a batch drawn evenly from all."""
    counts = [np.unique(batch, return_counts=True)[1] for batch in batches]
    found = sum(each.sum() ** 2 / np.square(each).sum() for each in counts)
    expected = sum(len(batch) / (1 + (len(batch) - 1) / classes) for batch in batches)
    return found < 0.6 * expected
