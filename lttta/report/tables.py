"""The report as titled grids of text, which every format then draws."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from lttta.errors import printable
from lttta.report import facets, notes
from lttta.report.finding import Run
from lttta.report.groups import Average, Row, Stream, group
from lttta.report.published import published
from lttta.runs.answer import answer
from lttta.runs.results import TASK_SCORES

# A stream with more visits than this gets a column per domain, not per visit.
MAX_VISITS = 30
MAX_PASSES = 20
SUMMARY = {
    "error": ("Error %", 2),
    "nll": ("NLL", 3),
    "brier": ("Brier", 3),
    "ece": ("ECE %", 1),
    "trainable_percent": ("Train %", 2),
    "seconds": ("Time s", 1),
    "peak_memory_mb": ("Mem MB", 0),
}


@dataclass(frozen=True)
class Cell:
    text: str
    spread: str = ""
    best: bool = False

    def __str__(self) -> str:
        return f"{self.text} ±{self.spread}" if self.spread else self.text


@dataclass
class Grid:
    """A table whose first `labels` columns are text, and the others figures."""

    title: str
    header: list[str]
    rows: list[list[Cell]]
    labels: int = 1

    def columns(self, start: int, stop: int) -> "Grid":
        keep = [*range(self.labels), *range(self.labels, len(self.header))[start:stop]]
        rows = [[row[i] for i in keep] for row in self.rows]
        return replace(self, header=[self.header[i] for i in keep], rows=rows)

    def split(self, parts: int) -> list["Grid"]:
        """The figures in about that many blocks, each with the labels."""
        figures = len(self.header) - self.labels
        size = max(1, -(-figures // max(1, parts)))
        return [self.columns(start, start + size) for start in range(0, figures or 1, size)]


@dataclass
class Section:
    title: str
    lead: str = ""
    grids: list[Grid] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    stream: Stream | None = None


@dataclass
class Report:
    overview: Section | None
    streams: list[Section]
    left_out: Section | None
    index: Grid
    # Of a report on one run: its verdict or what changed, the run, and the pictures of the changes.
    answer: Section | None = None
    run: Run | None = None
    gallery: list[Any] | None = None

    @property
    def sections(self) -> list[Section]:
        sections = self.overview, *self.streams, self.left_out, self.answer
        return [section for section in sections if section]


def build_report(runs: Sequence[Run], unreadable: Sequence[str]) -> Report:
    streams = group([run for run in runs if run.complete and run.visits])
    sets = [stream.facets for stream in streams]
    differences = facets.describe(facets.differing(sets), sets)
    alone = _answer(runs[0]) if len(runs) == 1 else None
    unfit = [run for run in runs if not (run.complete and run.visits or alone)]
    return Report(
        overview=_overview(streams) if len(streams) > 1 else None,
        streams=[
            _section(stream, number, difference)
            for number, (stream, difference) in enumerate(zip(streams, differences, strict=True), 1)
        ],
        left_out=_left_out(unfit, unreadable),
        index=_index(streams),
        answer=alone,
        run=runs[0] if alone else None,
    )


def _answer(run: Run) -> Section | None:
    lines = answer(run.results)
    if not lines or not (run.complete or run.protocol.get("command") == "predict"):
        return None
    lead = f"{run.method} on {printable(run.protocol.get('source'))}: {run.results.images:,} images"
    lead += "." if run.complete else " so far."
    warnings = [] if run.visits else [f"Warning: {each}" for each in run.warnings]
    return Section(f"{run.name} against the frozen model", lead, notes=[*lines, *warnings])


def _cells(averages: Sequence[Average], digits: int, rank: bool = True) -> list[Cell]:
    """Figures that compete: the lowest is marked."""
    means = [round(mean, digits) for mean, _ in averages if mean is not None]
    lowest = min(means) if rank and len(means) > 1 else None
    return [
        Cell("n/a")
        if mean is None
        else Cell(
            f"{mean:.{digits}f}",
            "" if spread is None else f"{spread:.{digits}f}",
            round(mean, digits) == lowest,
        )
        for mean, spread in averages
    ]


def _by_method(title: str, rows: Sequence[Row], columns: list[tuple[str, list[Cell]]]) -> Grid:
    body = [[Cell(row.label), *(cells[i] for _, cells in columns)] for i, row in enumerate(rows)]
    return Grid(title, ["Method", *(name for name, _ in columns)], body)


def _section(stream: Stream, number: int, difference: str) -> Section:
    runs = stream.runs
    grids = [_summary(stream.rows), _errors("Error % by domain", stream.rows, domain_columns)]
    for key, name in TASK_SCORES.items():
        if runs[0].numbers[key] is not None:
            grids.append(_errors(f"{name} by domain", stream.rows, domain_columns, key))
    if len(runs[0].visits) > MAX_VISITS:
        if len({visit.severity for visit in runs[0].visits}) > 1:
            grids.append(_errors("Error % by severity", stream.rows, _severity_columns))
        if _passes(runs[0]) > 1:
            grids.append(_errors("Error % by pass", stream.rows, _pass_columns))
    remarks = [f"Where the streams differ, this one has {difference}."] if difference else []
    return Section(
        title=f"Stream {number}: {stream.label}" if stream.label else notes.data_name(runs[0]),
        lead=notes.protocol(stream),
        grids=grids,
        notes=remarks + notes.on_rows(stream),
        stream=stream,
    )


def _summary(rows: Sequence[Row]) -> Grid:
    columns = [("Runs", [Cell(str(len(row.runs))) for row in rows])]
    for key, (name, digits) in SUMMARY.items():
        cells = _cells([row.number(key) for row in rows], digits, rank=key == "error")
        columns.append((name, cells if key == "error" else [Cell(cell.text) for cell in cells]))
    figures = [published(row) for row in rows]
    if any(figures):
        texts = [f"{figure.error:.2f} [{figure.key}]" if figure else "" for figure in figures]
        columns.insert(2, ("Published", [Cell(text) for text in texts]))
    return _by_method("Summary", rows, columns)


def _errors(
    title: str, rows: Sequence[Row], columns: Callable[[Run], list[str]], key: str = "error"
) -> Grid:
    errors, rank = [row.by(columns, key) for row in rows], key == "error"
    names = dict.fromkeys(name for error in errors for name in error)
    figures = [
        (name, _cells([e.get(name, (None, None)) for e in errors], 1, rank)) for name in names
    ]
    mean = ("Mean", _cells([row.number(key) for row in rows], 2, rank))
    return _by_method(title, rows, [*figures, mean])


def domain_columns(run: Run) -> list[str]:
    return [visit.name for visit in run.visits] if len(run.visits) > MAX_VISITS else visits(run)


def visits(run: Run) -> list[str]:
    """A name for each visit, which is the same in any order of the domains."""
    severities = defaultdict(set)
    for visit in run.visits:
        severities[visit.name].add(visit.severity)
    names, seen = [], Counter[str]()
    for visit in run.visits:
        name = f"{visit.name} s{visit.severity}" if len(severities[visit.name]) > 1 else visit.name
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _severity_columns(run: Run) -> list[str]:
    return [f"severity {visit.severity}" for visit in run.visits]


def _passes(run: Run) -> int:
    repeats = run.data.get("repeats")
    return max(1, repeats) if isinstance(repeats, int) else 1


def _pass_columns(run: Run) -> list[str]:
    passes = _passes(run)
    size = -(-passes // MAX_PASSES)
    firsts = (i * passes // len(run.visits) // size * size + 1 for i in range(len(run.visits)))
    return [f"{n}" if size == 1 else f"{n}-{min(n + size - 1, passes)}" for n in firsts]


def _overview(streams: Sequence[Stream]) -> Section:
    sets = [stream.facets for stream in streams]
    labels = {key: facets.spell(key, sets) for key in facets.distinguishing(sets)}
    methods = list(dict.fromkeys(row.label for stream in streams for row in stream.rows))
    body = []
    for i, stream in enumerate(streams):
        errors = _cells([row.number("error") for row in stream.rows], 2)
        cells = {row.label: cell for row, cell in zip(stream.rows, errors, strict=True)}
        names = [Cell(str(i + 1)), *(Cell(words[i]) for words in labels.values())]
        body.append([*names, *(cells.get(method, Cell("")) for method in methods)])
    return Section(
        title="Overview",
        lead=f"These runs follow {len(streams)} protocols, which are never averaged together. "
        "Compare along a row.",
        grids=[Grid("Mean error % by stream", ["#", *labels, *methods], body, 1 + len(labels))],
        notes=notes.on_streams(streams),
    )


def _left_out(unfinished: Sequence[Run], unreadable: Sequence[str]) -> Section | None:
    lines = [*map(notes.on_unfinished, unfinished), *unreadable]
    return Section("Left out", notes=lines) if lines else None


def _index(streams: Sequence[Stream]) -> Grid:
    body = [
        [
            *map(Cell, (run.name, str(number), row.label)),
            Cell(notes.setting(run.protocol.get("seed"))),
            Cell(notes.setting(run.data.get("order"))),
            *_cells([(run.numbers["error"], None)], 2),
        ]
        for number, stream in enumerate(streams, 1)
        for row in stream.rows
        for run in row.runs
    ]
    return Grid("Runs", ["Run", "Stream", "Method", "Seed", "Order", "Error %"], body, labels=5)
