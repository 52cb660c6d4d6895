"""Noticing that a shuffled stream's mix of classes has changed, which the spectra can miss."""

import numpy as np

from lttta.auto.evidence import TINY, concentration, is_serial
from lttta.auto.spectra import best_split

# A few images of one class follow each other by chance, and a few cannot show that they are mixed.
FEWEST_NEWER, FEWEST_OLDER = 16, 48
# A new shift moves the logits too. Among many classes, only a few real ones would crowd so far.
MANY_CLASSES, CROWDED = 48, 0.15


def mix_changed(logits: np.ndarray, least_t: float) -> bool:
    """Where classes came in runs already, one more run is no news."""
    split = best_split(logits / ((logits - logits.mean(0)).std() + TINY), least_t)
    older, newer = logits[:split], logits[split:]
    if len(older) < FEWEST_OLDER or len(newer) < FEWEST_NEWER or is_serial(older):
        return False
    return logits.shape[1] <= MANY_CLASSES or concentration(newer) > CROWDED
