"""Noticing that a mix of classes has given way to one or two, which the spectra can miss."""

import numpy as np

from lttta.auto.evidence import concentration, is_serial

# In a shuffled stream, this many images hardly ever crowd so far by chance.
LATEST, CROWDED = 24, 0.15


def narrowed(logits: np.ndarray, batch_size: int) -> bool:
    """Whether the older images were shuffled, and the latest stand out in the same few classes."""
    count = max(LATEST, min(batch_size, len(logits) // 2))
    older, latest = logits[:-count], logits[-count:]
    if len(older) < 2 * LATEST:
        return False
    mean = older.mean(0)
    crowding = concentration(latest - mean) - max(0, concentration(older - mean))
    return crowding > CROWDED and not is_serial(older)
