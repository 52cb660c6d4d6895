"""What a stream needs to know about a data set, whatever its layout."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lttta.data.classes import Reading
from lttta.data.geometry import Geometry
from lttta.data.pools import Pool

CLEAN = "clean"


class Catalog(ABC):
    """A data set's domains, checked against a model.

    Attributes:
        title: Its name for people.
        kind: "official", "stand-in", "generated" or "folder". Final once the pools are opened.
        domains: The default sequence of domains.
        graded: Whether the domains come in severities.
        notes: What the user should know, such as how folders were mapped to classes.
        readings: Other ways in which the labels could have been meant.
        all_square: Whether the images, as far as they were looked at, are square.
        label_names: What the labels call each class, for a model that has no names.
        links: How many links were left out because they lead to images that are listed anyway.
    """

    title: str
    kind: str
    domains: Sequence[str]
    geometry: Geometry
    graded: bool = True
    notes: Sequence[str] = ()
    readings: Sequence[Reading] = ()
    all_square = True
    links = 0
    label_names: Sequence[str] = ()

    def choices(self) -> list[str]:
        """Every domain that may be asked for."""
        return list(dict.fromkeys([*self.domains, CLEAN]))

    @abstractmethod
    def pool(self, domain: str, severity: int | None) -> Pool: ...

    def check(self, pool: Pool, rows: np.ndarray) -> None:  # noqa: B027
        """Refuse rows that are listed but not on disk."""

    def note_stand_in(self, folder: Path) -> None:
        if (folder / "STANDIN.txt").exists():
            self.kind = "stand-in"


def fixed_shuffle(count: int) -> np.ndarray:
    """One permutation for every seed, so that runs with other seeds get the same images."""
    return np.random.RandomState(0).permutation(count)  # Frozen across NumPy's versions.
