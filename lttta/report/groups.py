"""Sorting complete runs into streams and rows, and averaging within a row."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from lttta.report import facets
from lttta.report.facets import Facets
from lttta.report.finding import Run, natural

Average = tuple[float | None, float | None]


def average(values: Iterable[float | None]) -> Average:
    """Mean and sample standard deviation. A run that diverged is never dropped from a mean."""
    values = list(values)
    finite = [value for value in values if value is not None]
    if not values or len(finite) < len(values):
        return None, None
    return statistics.fmean(finite), statistics.stdev(finite) if len(finite) > 1 else None


@dataclass
class Row:
    """Runs that differ only in seed and domain order."""

    facets: Facets
    runs: list[Run]
    label: str = ""
    repeated: list[Run] = field(default_factory=list)

    def number(self, key: str) -> Average:
        return average(run.numbers[key] for run in self.runs)

    def by(self, columns: Callable[[Run], list[str]], metric: str = "error") -> dict[str, Average]:
        """A metric for each column, where `columns` names the column of each of a run's visits."""
        means = defaultdict(list)
        for run in self.runs:
            scores = defaultdict(list)
            for column, visit in zip(columns(run), run.visits, strict=True):
                scores[column].append(getattr(visit, metric))
            for column, values in scores.items():
                means[column].append(average(values)[0])
        return {column: average(values) for column, values in means.items()}


@dataclass
class Stream:
    """The rows that share data, weights and preprocessing."""

    facets: Facets
    rows: list[Row]
    label: str = ""

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]


def group(runs: Sequence[Run]) -> list[Stream]:
    streams = [Stream(shared, _rows(alike)) for shared, alike in _split(runs, facets.stream_facets)]
    sets = [stream.facets for stream in streams]
    labels = facets.describe(facets.distinguishing(sets), sets)
    for stream, label in zip(streams, labels, strict=True):
        stream.label = label
    return sorted(streams, key=lambda stream: natural(stream.label))


def _split(runs: Sequence[Run], of: Callable[[Run], Facets]) -> list[tuple[Facets, list[Run]]]:
    groups: dict[frozenset, tuple[Facets, list[Run]]] = {}
    for run in runs:
        found = of(run)
        groups.setdefault(frozenset(found.items()), (found, []))[1].append(run)
    return list(groups.values())


def _rows(runs: Sequence[Run]) -> list[Row]:
    rows = []
    for shared, alike in _split(runs, facets.method_facets):
        row, seen = Row(shared, []), set()
        for run in alike:
            # A copy or a rerun would weigh twice, and shrink the spread.
            (row.repeated if trial(run) in seen else row.runs).append(run)
            seen.add(trial(run))
        rows.append(row)
    for method, variants in by_method(rows).items():
        sets = [row.facets for row in variants]
        labels = facets.describe(facets.distinguishing(sets), sets)
        for row, label in zip(variants, labels, strict=True):
            if not label and row.runs[0].protocol.get("published_settings") is False:
                label = "modified"
            row.label = f"{method} ({label})" if label else method
    # The frozen model is what the others are read against.
    return sorted(
        rows, key=lambda row: bool(row.number("trainable")[0]) or "statistics" in row.facets
    )


def by_method(rows: Sequence[Row]) -> dict[str, list[Row]]:
    methods = defaultdict(list)
    for row in rows:
        methods[row.runs[0].method].append(row)
    return methods


def trial(run: Run) -> tuple:
    """What may vary within a row."""
    return str(run.protocol.get("seed")), run.order, str(run.data.get("stream_hash"))
