"""What a reader must know before comparing the figures."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from lttta.errors import printable
from lttta.report import facets
from lttta.report.finding import Run, natural
from lttta.report.groups import Row, Stream, by_method
from lttta.report.published import published, why_unpublished

KINDS = {
    "stand-in": " (a stand-in, not the official benchmark)",
    "generated": " (generated, not an official benchmark)",
}
# Facets in which rows may differ although their method is not the cause.
CONDITIONS = (
    "resets",
    "source_data",
    "initial_state",
    "precision",
    "baseline",
    "versions.",
    "run.",
)


def setting(value: object) -> str:
    return "none" if value is None else printable(value)


def data_name(run: Run) -> str:
    name = setting(run.data.get("benchmark") or "A folder of images")
    return name + KINDS.get(str(run.data.get("kind")), "")


def protocol(stream: Stream) -> str:
    run = stream.runs[0]
    domains = len({visit.name for visit in run.visits})
    parts = [
        f"{data_name(run)} on {facets.spell('model', [stream.facets])[0]}",
        f"{domains} domain{'s' * (domains > 1)}"
        + (f" in {len(run.visits)} visits" if len(run.visits) > domains else ""),
        f"{sum(visit.samples for visit in run.visits):,} images",
    ]
    keys = [key for key in ("severity", "batch_size", "sample_order") if key in stream.facets]
    parts += facets.describe(keys, [stream.facets]) if keys else []
    text = ", ".join(parts) + "."
    if any(len(row.runs) > 1 for row in stream.rows):
        text += " ± is the standard deviation over a row's seeds and domain orders."
    return text


def _some(names: Iterable[str], limit: int = 8) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def _contrast(rows: Sequence[Row], values: Iterable[str]) -> str:
    """Each value with the rows that have it; the commonest value's rows go unnamed."""
    holders = defaultdict(list)
    for row, value in zip(rows, values, strict=True):
        holders[value].append(row.label)
    *rare, (common, rest) = sorted(holders.items(), key=lambda item: len(item[1]))
    named = [f"{value} for {_some(labels)}" for value, labels in rare]
    return "; ".join([*named, f"{common} for {rest[0] if len(rest) == 1 else 'the others'}"])


def _listed(row: Row, of: Callable[[Run], object]) -> str:
    return ", ".join(sorted({setting(of(run)) for run in row.runs}, key=natural))


def _trials(row: Row) -> frozenset:
    return frozenset((str(run.protocol.get("seed")), run.order) for run in row.runs)


def on_rows(stream: Stream) -> list[str]:
    rows, lines = stream.rows, []
    sets = [row.facets for row in rows]
    for key in facets.differing(sets):
        if key.startswith(CONDITIONS):
            lines.append(f"Rows differ in {key}: {_contrast(rows, facets.spell(key, sets))}.")
    for method, variants in by_method(rows).items():
        own = [row.facets for row in variants]
        unnamed = set(facets.differing(own)) - {*facets.distinguishing(own), "published_settings"}
        if unnamed:
            lines.append(f"The rows of {method} also differ in {_some(sorted(unnamed))}.")
    if len({_trials(row) for row in rows}) > 1:
        trials = [
            f"seed {_listed(row, lambda run: run.protocol.get('seed'))} and order "
            + _listed(row, lambda run: run.data.get("order"))
            for row in rows
        ]
        detail = _contrast(rows, trials) if len(set(trials)) > 1 else "see the list of runs"
        lines.append(f"Rows differ in their seeds or domain order: {detail}.")
    if len({run.order for run in stream.runs}) > 1:
        lines.append(
            "The domain order varies: a domain's column averages it wherever it came in a run."
        )
    if len(hardware := dict.fromkeys(run.hardware for run in stream.runs)) > 1:
        lines.append(f"Time and memory do not compare: they were measured on {_some(hardware)}.")
    for row in rows:
        if row.repeated:
            names = _some(run.name for run in row.repeated)
            lines.append(f"Not counted, as a repeat of another run of {row.label}: {names}.")
    return lines + _warnings(stream) + _citations(rows)


def _warnings(stream: Stream) -> list[str]:
    lines = []
    for row in stream.rows:
        if warned := [run for run in row.runs if run.warnings]:
            share = f", in {len(warned)} of {len(row.runs)} runs" if len(row.runs) > 1 else ""
            lines.append(f"{row.label}{share}: {' '.join(warned[0].warnings[:3])}")
    return lines


def _citations(rows: Sequence[Row]) -> list[str]:
    cited: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    missing = defaultdict(list)
    for row in rows:
        if figure := published(row):
            cited[f"[{figure.key}] {figure.source}"][figure.place].append(row.label)
        elif reason := why_unpublished(row):
            missing[reason].append(row.label)
    lines = [
        f"{source}: "
        + "; ".join(f"{at} ({', '.join(names)})" for at, names in places.items())
        + "."
        for source, places in cited.items()
    ]
    return lines + [
        f"No published figure beside {_some(labels)}: {reason}."
        for reason, labels in missing.items()
    ]


def on_streams(streams: Sequence[Stream]) -> list[str]:
    sets = [stream.facets for stream in streams]
    lines = [f"Data: {_some(data_name(stream.runs[0]) for stream in streams)}."]
    named = facets.distinguishing(sets)
    if unnamed := [key for key in facets.differing(sets) if key not in named]:
        lines.append(f"Streams also differ in {', '.join(unnamed)}.")
    columns = defaultdict(list)
    for stream in streams:
        for row in stream.rows:
            columns[row.label].append(row.facets)
    for label, own in columns.items():
        if keys := facets.differing(own):
            lines.append(f"From stream to stream, {label} differs in {_some(keys)}.")
    for problem, applies in (
        ("Methods differ in their seeds or domain order", _unpaired),
        ("Runs gave warnings", _warnings),
    ):
        if numbers := [str(i) for i, stream in enumerate(streams, 1) if applies(stream)]:
            lines.append(f"{problem} in stream {_some(numbers, limit=20)}.")
    return lines


def _unpaired(stream: Stream) -> bool:
    return len({_trials(row) for row in stream.rows}) > 1


def on_unfinished(run: Run) -> str:
    if run.complete:
        return f"{run.name} ({run.method}) has no labelled domain, so nothing to compare."
    return (
        f"{run.name} ({run.method}) is incomplete, with {len(run.visits)} domain"
        f"{'s' * (len(run.visits) != 1)} finished. Carry it on with lttta test --resume."
    )
