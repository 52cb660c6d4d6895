"""The stream plan: which images form which batch. It is made before any image is read."""

import hashlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np

SampleOrder = Literal["stored", "shuffled", "by_class", "dirichlet", "mixed_domains"]
MOST_DIRICHLET_SLOTS = 100


@dataclass(frozen=True)
class Step:
    """One batch of the plan: each image's segment, and its position among that segment's images."""

    segments: np.ndarray
    positions: np.ndarray
    new_domain: bool
    finished: list[int]


class Plan:
    """Cuts segments into batches.

    Images are reordered within a block, and no batch spans two. A block is one segment, or one
    pass over them all when domains are mixed. A block's order comes from the seed and its number
    alone, so only the block in hand is held, however long the stream.

    Args:
        labels: For each segment of one pass, its images' labels in stored order.
    """

    def __init__(
        self,
        labels: Sequence[np.ndarray],
        batch_size: int,
        sample_order: SampleOrder = "stored",
        repeats: int = 1,
        concentration: float = 0.1,
        seed: int = 0,
    ) -> None:
        self.labels = labels
        self.batch_size = batch_size
        self.sample_order = sample_order
        self.repeats = repeats
        self.concentration = concentration
        self.seed = seed
        everything = range(len(labels))
        mixed = sample_order == "mixed_domains"
        self._blocks = [everything] if mixed else [range(i, i + 1) for i in everything]
        sizes = [sum(len(labels[i]) for i in block) for block in self._blocks]
        self._starts = [0, *accumulate(-(-size // batch_size) for size in sizes)]
        self.images = sum(sizes) * repeats
        self._held: tuple[int, np.ndarray, np.ndarray, np.ndarray] | None = None

    def __len__(self) -> int:
        return self._starts[-1] * self.repeats

    def __getitem__(self, index: int) -> Step:
        if not 0 <= index < len(self):
            raise IndexError(index)
        repeat, within = divmod(index, self._starts[-1])
        block = bisect_right(self._starts, within) - 1
        segments, positions, is_last = self._arrange(repeat * len(self._blocks) + block)
        first = (within - self._starts[block]) * self.batch_size
        cut = slice(first, first + self.batch_size)
        finished = segments[cut][is_last[cut]].tolist()
        return Step(segments[cut], positions[cut], first == 0, finished)

    def smallest_batch(self) -> int:
        sizes = (sum(len(self.labels[i]) for i in block) for block in self._blocks)
        return min(size % self.batch_size or self.batch_size for size in sizes)

    def block_of(self, index: int) -> range:
        """The batches of the block that holds that batch."""
        repeat, within = divmod(index, self._starts[-1])
        block, offset = bisect_right(self._starts, within) - 1, repeat * self._starts[-1]
        return range(offset + self._starts[block], offset + self._starts[block + 1])

    def digest(self) -> str:
        """SHA-256 of every batch's segments and positions."""
        digest = hashlib.sha256(str(self._starts).encode() + str(self.batch_size).encode())
        for number in range(self.repeats * len(self._blocks)):
            for array in self._arrange(number)[:2]:
                digest.update(array.astype("<i8").tobytes())
        return digest.hexdigest()

    def _arrange(self, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A block's images in stream order: segment, position, and whether it ends its segment."""
        if self._held is None or self._held[0] != number:
            repeat, block = divmod(number, len(self._blocks))
            members = self._blocks[block]
            sizes = [len(self.labels[i]) for i in members]
            order = self._order(
                np.concatenate([self.labels[i] for i in members]),
                np.random.default_rng([self.seed % 2**64, number]),
            )
            segments = np.repeat(members, sizes)[order] + repeat * len(self.labels)
            positions = np.concatenate([np.arange(size) for size in sizes])[order]
            is_last = np.zeros(len(order), bool)
            is_last[-1 - np.unique(segments[::-1], return_index=True)[1]] = True
            self._held = number, segments, positions, is_last
        return self._held[1:]

    def _order(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.sample_order == "stored":
            return np.arange(len(labels))
        if self.sample_order == "by_class":
            return np.argsort(labels, kind="stable")
        if self.sample_order == "dirichlet":
            return _dirichlet(labels, self.concentration, rng)
        return rng.permutation(len(labels))


def _dirichlet(labels: np.ndarray, concentration: float, rng: np.random.Generator) -> np.ndarray:
    """Labels correlated in time, after NOTE (Gong et al., 2022).

    Each class is shared out among time slots in Dirichlet proportions. Within a slot, the classes
    follow one another in random order.
    """
    shuffled = rng.permutation(len(labels))
    _, classes, counts = np.unique(labels[shuffled], return_inverse=True, return_counts=True)
    slots = min(len(counts), MOST_DIRICHLET_SLOTS)
    shares = rng.dirichlet(np.full(slots, concentration), size=len(counts))
    slot = np.empty(len(labels), np.int64)
    slot[np.argsort(classes, kind="stable")] = np.repeat(
        np.tile(np.arange(slots), len(counts)), rng.multinomial(counts, shares).ravel()
    )
    turn = rng.random(shares.shape)[classes, slot]
    return shuffled[np.lexsort((turn, slot))]
