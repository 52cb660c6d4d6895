"""What an even sample of a folder's files shows about them all: their size and bit depth."""

from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path

from lttta.data.images import FULL_DEPTH, Unreadable, read_bits, read_size
from lttta.data.pools import Names
from lttta.errors import InputError

SAMPLE = 64
USUAL_DEPTHS = (8, 10, 12, 14, 15, 16, 32)


def count_sizes(root: Path, names: Names) -> Counter[tuple[int, int]]:
    """Among the sample, or else of the first file that can be read."""
    sample = _sample(names)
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


def choose_bit_depth(root: Path, names: Names, given: int | None) -> int | None:
    """One scale for all images of over 8 bits. No file says what part of its range it uses."""
    used = {}
    for row in _sample(names):
        with suppress(Unreadable):
            if bits := read_bits(root / names[row]):
                used[bits] = names[row]
    if not used:
        return given
    bits = max(used)
    if bits == FULL_DEPTH if given is None else bits <= given:
        return given or FULL_DEPTH
    likely = next((depth for depth in USUAL_DEPTHS if depth >= bits), bits)
    raise InputError(
        f"The images in {root} are stored with over 8 bits, and the values in the brightest, "
        f"{used[bits]!r}, fill {bits}. Give the camera's bit depth, as in --data.bit_depth "
        f"{likely}, so that its greatest value is white."
    )


def _sample(names: Names) -> range:
    return range(0, len(names), -(-len(names) // SAMPLE))
