"""Noticing that a shuffled stream's mix of classes has changed, which the spectra can miss."""

import numpy as np

from lttta.auto.evidence import TINY, is_serial
from lttta.auto.spectra import best_split

# A few images of one class follow each other by chance, and a few cannot show that they are mixed.
FEWEST_NEWER, FEWEST_OLDER = 16, 48


def mix_changed(logits: np.ndarray, least_t: float) -> bool:
    """Where classes came in runs already, one more run is no news."""
    split = best_split(logits / ((logits - logits.mean(0)).std() + TINY), least_t)
    return FEWEST_OLDER <= split <= len(logits) - FEWEST_NEWER and not is_serial(logits[:split])
