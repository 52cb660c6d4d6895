"""Whether a stream's batches suit the method."""

import numpy as np

from lttta.core.assembly import FEWEST_FOR_STATISTICS, needs_mixed_batches, unsuited_batches
from lttta.core.learner import Learner
from lttta.data import StreamData

BATCHES = 20


def notes_on_batches(learner: Learner, data: StreamData) -> list[str]:
    """Labels are looked at for this note alone, and never reach the method."""
    plan, classes = data.plan, learner.classes
    if not needs_mixed_batches(learner.network, learner.method) or plan.labels[0][0] < 0:
        return []
    if data.batch_size < FEWEST_FOR_STATISTICS:  # The learner says so itself.
        return []
    found = expected = 0.0
    for index in range(min(BATCHES, len(plan))):
        step = plan[index]
        places = zip(step.segments % len(plan.labels), step.positions, strict=True)
        _, counts = np.unique([plan.labels[s][p] for s, p in places], return_counts=True)
        found += counts.sum() ** 2 / np.square(counts).sum()
        # The same effective number of classes, in a batch that is drawn evenly from all.
        expected += counts.sum() / (1 + (counts.sum() - 1) / classes)
    if found > 0.6 * expected:
        return []
    return [unsuited_batches("this stream's batches hold few of the classes")]
