"""Published figures, for the rows that follow a paper's protocol to the letter."""

from collections import Counter
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from lttta.report.finding import Run
from lttta.report.groups import Row


@dataclass(frozen=True)
class Figure:
    error: float
    key: str
    source: str
    place: str


@cache
def _record() -> dict[str, Any]:
    return yaml.safe_load(files("lttta.report").joinpath("published.yaml").read_bytes())


def _paper(row: Row) -> dict[str, Any] | None:
    """The benchmark's entry, if it has a figure for this method and the data is the real thing."""
    run = row.runs[0]
    paper = _record()["benchmarks"].get(str(run.data.get("benchmark")))
    official = run.data.get("kind") == "official"
    return paper if paper and official and run.method in paper["figures"] else None


def published(row: Row) -> Figure | None:
    paper = _paper(row)
    if paper is None or why_unpublished(row):
        return None
    error, key, place = paper["figures"][row.runs[0].method]
    return Figure(error, key, _record()["sources"][key], place)


def why_unpublished(row: Row) -> str:
    """How a row on official data departs from the paper that has a figure for it."""
    paper = _paper(row)
    if paper is None:
        return ""
    if departures := dict.fromkeys(name for run in row.runs for name in _departures(run, paper)):
        return f"the paper's protocol differs in {', '.join(departures)}"
    if paper["orders"] == [None]:
        standard = all([v.name for v in run.visits] == paper["domains"] for run in row.runs)
        return "" if standard else "the paper's figure is for the standard domain order"
    counts = Counter(str(run.data.get("order")) for run in row.runs)
    if set(counts) != set(map(str, paper["orders"])) or len(set(counts.values())) > 1:
        first, *_, last = paper["orders"]
        return f"the paper's figure is the mean over domain orders {first} to {last}"
    return ""


def _departures(run: Run, paper: dict[str, Any]) -> list[str]:
    protocol = run.protocol
    expected = paper["models"].get(str(protocol.get("source")))
    same = {
        "the model": expected is not None and not protocol.get("weights"),
        "preprocessing": expected is None or protocol.get("preprocessing") == expected,
        "crop": run.data["crop"] == "center",
        "bit_depth": run.data.get("bit_depth") is None,
        "domains": sorted(visit.name for visit in run.visits) == sorted(paper["domains"]),
        **{key: run.data.get(key) == value for key, value in paper["data"].items()},
        "the severities": all(visit.severity == paper["data"]["severity"] for visit in run.visits),
        "the method's settings": protocol.get("published_settings") is True,
        "initial_state": not protocol.get("initial_state"),
    }
    return [name for name, equal in same.items() if not equal]
