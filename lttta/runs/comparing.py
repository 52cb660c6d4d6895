"""A run against the frozen model, as it goes into the results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from lttta.callbacks.baseline import Baseline
from lttta.callbacks.comparison import Changes, PairedErrors
from lttta.data import StreamData
from lttta.runs.interval import margin

# A class with fewer images is the worst only by chance, unless all are so small.
FEWEST_IMAGES = 10


def compare(baseline: Baseline, changes: Changes, labelled: bool) -> dict[str, Any]:
    stretches = changes.stretches[changes.stretches[:, 0] > 0]
    seconds = (baseline.totals[:, 0] / baseline.totals[:, 1]).tolist()
    return {
        "unit": changes.task.unit,
        "images": changes.seen,
        "changed": float(stretches[:, 1].sum()),
        "first_and_last": changes.ends,
        "stretches": stretches[:, : 4 if labelled else 2].tolist(),
        "seconds_an_image": seconds[0],
        "frozen_seconds_an_image": seconds[1],
        "frozen_memory_mb": baseline.frozen_memory_mb,
    }


def verdict(paired: PairedErrors, data: StreamData, names: Sequence[str]) -> dict[str, Any]:
    """In points. Every segment counts alike, as in the mean of the results."""
    errors, starts = paired.errors.double().numpy(), paired.starts.numpy()
    seen = ~np.isnan(errors[:, 0])
    segments = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    counts = np.bincount(segments, seen)
    weights = seen / counts.clip(1)[segments] / np.count_nonzero(counts)
    own, frozen = np.nan_to_num(errors).T * weights
    # An image's error is 0 or 1, but that of its pixels may never pass a few in a hundred.
    gains, reach = frozen - own, float(np.nanmax(errors)) or 1

    steps = map(data.plan.__getitem__, range(len(data.plan)))
    order = np.concatenate([starts[step.segments] + step.positions for step in steps])
    order = order[seen[order]]
    in_the_stream = margin(gains[order], weights[order], segments[order], reach)
    # Shuffling parts a video's frames, and makes them no less alike. Nor does a second pass.
    gains, weights = (each.reshape(data.repeats, -1).sum(0) for each in (gains, weights))
    labels = np.concatenate(data.plan.labels)
    strata = segments[: len(labels)] * (labels.max() + 2) + labels
    kept = weights > 0
    as_stored = margin(gains[kept], weights[kept], strata[kept], reach)
    gain, widest = 100 * float(gains.sum()), 100 * max(in_the_stream, as_stored)
    return {
        "error": 100 * float(own.sum()),
        "frozen_error": 100 * float(frozen.sum()),
        "gain": gain,
        "interval": [max(gain - widest, -100), min(gain + widest, 100)],
        "worst_class": _worst_class(paired.classes, names),
    }


def _worst_class(classes: torch.Tensor, names: Sequence[str]) -> dict[str, Any]:
    counts = classes[:, 0]
    own, frozen = 100 * classes[:, 1:].T / counts
    large = counts >= min(FEWEST_IMAGES, float(counts.max()))
    worst = int(torch.where(large, own - frozen, -torch.inf).argmax())
    return {
        "name": names[worst],
        "samples": int(counts[worst]),
        "error": float(own[worst]),
        "frozen_error": float(frozen[worst]),
    }
