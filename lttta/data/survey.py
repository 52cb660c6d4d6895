"""What a sample of a folder's files shows about them all: their size and bit depth."""

import math
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np

from lttta.data.depth import Scale, choose_scale
from lttta.data.images import Unreadable, read_levels, read_size
from lttta.data.pools import Names
from lttta.errors import InputError

SAMPLE = 64


def count_sizes(root: Path, names: Names) -> Counter[tuple[int, int]]:
    """Among the sample, or else of the first file that can be read."""
    sample = range(0, len(names), -(-len(names) // SAMPLE))
    sizes: Counter[tuple[int, int]] = Counter()
    for tried, row in enumerate(chain(sample, range(len(names)))):
        if sizes and tried >= len(sample):
            break
        try:
            sizes[read_size(root / names[row])] += 1
        except Unreadable as error:
            reason = f"{names[row]}: {error}"
    if not sizes:
        raise InputError(
            f"None of the {len(names):,} images in {root} can be read ({reason}). Convert them to "
            "JPEG or PNG."
        )
    return sizes


def survey_scale(root: Path, names: Names, bit_depth: int | None) -> Scale | None:
    """None if the sample holds only 8-bit images, and no depth is given."""
    sample = []
    # At random, since two cameras' files may alternate.
    for row in np.random.default_rng(0).permutation(len(names))[:SAMPLE].tolist():
        with suppress(Unreadable):
            if (levels := read_levels(root / names[row])) and math.isfinite(levels.high):
                sample.append(levels)
    return choose_scale(sample, bit_depth) if sample or bit_depth else None
