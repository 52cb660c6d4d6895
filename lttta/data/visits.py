"""Which domains a pass visits, at which severities, and which of their images."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lttta.data.catalog import CLEAN, Catalog, fixed_shuffle
from lttta.data.orders import published_order
from lttta.data.pools import Pool
from lttta.errors import InputError, suggest


@dataclass
class Visit:
    """A segment's images: the chosen rows of a pool, in stored order."""

    name: str
    severity: int | None
    pool: Pool
    rows: np.ndarray

    @cached_property
    def labels(self) -> np.ndarray:
        return self.pool.labels[self.rows]

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the domain, the labels and what identifies the images."""
        digest = hashlib.sha256(ascii((self.name, self.severity)).encode())
        digest.update(self.labels.astype("<i8").tobytes())
        for piece in self.pool.identify(self.rows):
            digest.update(piece)
        return digest.hexdigest()


def choose_domains(
    catalog: Catalog, asked: Sequence[str] | None, benchmark: str | None, order: int | None
) -> list[str]:
    """The domains of one pass. A published order rearranges those asked for."""
    names = list(catalog.domains if asked is None else asked)
    if not names:
        raise InputError("--data.domains is empty. Name some, or leave it out to have them all.")
    choices = catalog.choices()
    if unknown := set(names) - set(choices):
        name = min(unknown)
        raise InputError(f"{catalog.title} has no domain {name!r}. {suggest(name, choices)}")
    if order is None or benchmark is None:
        return names
    published = published_order(benchmark, order)
    if len(set(names) & set(published)) < len(names):
        raise InputError(
            "--data.order has no place for a repeated, extra or clean domain. Set it to null, and "
            "write the whole sequence in --data.domains."
        )
    return sorted(names, key=published.index)


def make_visits(
    catalog: Catalog,
    domains: Sequence[str],
    severities: Sequence[int],
    skip: int,
    count: int | None,
    spread: bool,
) -> list[Visit]:
    """One pass. With `spread`, the first images are those of a fixed shuffle."""
    made: dict[tuple[str, int | None], Visit] = {}
    visits = []
    for name in domains:
        levels: Sequence[int | None] = severities if catalog.graded else [None]
        for severity in [0] if name == CLEAN else levels:
            if (name, severity) not in made:
                pool = catalog.pool(name, severity)
                rows = _choose_rows(name, len(pool.labels), skip, count, spread)
                catalog.check(pool, rows)
                made[name, severity] = Visit(name, severity, pool, rows)
            visits.append(made[name, severity])
    return visits


def _choose_rows(name: str, size: int, skip: int, count: int | None, spread: bool) -> np.ndarray:
    if skip >= size:
        raise InputError(f"--data.skip is {skip:,}, but {name!r} has {size:,} images. Lower it.")
    if count is not None and skip + count > size:
        left = f", and {size - skip:,} after --data.skip" if skip else ""
        raise InputError(
            f"--data.samples_per_domain is {count:,}, but {name!r} has only {size:,} images{left}. "
            "Lower it, or set it to null to have them all."
        )
    rows = fixed_shuffle(size) if spread else np.arange(size)
    return np.sort(rows[skip:][:count])
