"""Finding results files, and reading those that can be trusted."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lttta.errors import InputError

FORMAT = 1
METRICS = ("error", "nll", "brier", "ece")


@dataclass(frozen=True)
class Visit:
    """One stay in a domain, and its scores."""

    name: str
    severity: float | None
    samples: int
    scores: dict[str, float | None]


@dataclass
class Run:
    name: str
    file: Path
    complete: bool
    method: str
    protocol: dict[str, Any]
    data: dict[str, Any]
    visits: list[Visit]
    numbers: dict[str, float | None]
    curve: list[tuple[float, float]]
    hardware: str
    warnings: list[str]

    @property
    def order(self) -> tuple[tuple[str, float | None], ...]:
        return tuple((visit.name, visit.severity) for visit in self.visits)


def printable(text: object) -> str:
    """Line breaks would split a table's row, and escape codes would drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def natural(text: str) -> list[Any]:
    """A sort key that puts 4 before 16."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))]


def load_runs(paths: Sequence[Path]) -> tuple[list[Run], list[str]]:
    """The runs under `paths`, each once, and a line for each file or path that was left out."""
    files: dict[Path, None] = {}
    unreadable = []
    for path in paths:
        found = [path] if path.is_file() else list(_results_under(path))
        if not found:
            cause = "holds no results.json" if path.is_dir() else "does not exist"
            unreadable.append(printable(f"{path} {cause}. Give the --output folder of a run."))
        files.update(dict.fromkeys(file.resolve() for file in found))
    homes = [file.parent if file.name == "results.json" else file for file in files]
    runs = []
    base = os.path.commonpath([home.parent for home in homes]) if homes else ""
    for file, home in zip(files, homes, strict=True):
        try:
            runs.append(read_run(file, printable(home.relative_to(base))))
        except InputError as error:
            unreadable.append(printable(error))
    return runs, unreadable


def _results_under(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, children, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        children[:] = [] if real in seen else sorted(children, key=natural)
        seen.add(real)
        if "results.json" in files:
            yield Path(parent, "results.json")


def read_run(file: Path, name: str) -> Run:
    try:
        results = json.loads(file.read_bytes())
        version = results["format"]
        if version == FORMAT:
            return _parse(results, file, name)
        if version < FORMAT:
            raise ValueError(f"there is no format {version}")
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{file} is damaged ({cause}). Delete that run and repeat it.") from error
    raise InputError(
        f"{file} has format {version}, and this lttta reads format {FORMAT}. Upgrade lttta."
    )


def _parse(results: dict[str, Any], file: Path, name: str) -> Run:
    protocol, cost = dict(results["protocol"]), results["cost"]
    visits = [
        Visit(
            printable(domain["name"]),
            _number(domain["severity"]),
            int(_number(domain["samples"]) or 0),
            _scores(domain),
        )
        for domain in results["domains"]
    ]
    if not isinstance(results["complete"], bool):
        raise TypeError("'complete' is neither true nor false")
    source, added, trainable = (
        _number(results["parameters"][key]) or 0 for key in ("source", "added", "trainable")
    )
    curve = [(_number(seen), _number(error)) for seen, error in results.get("curve", [])]
    processes = cost.get("processes", 1)
    return Run(
        name=name,
        file=file,
        complete=results["complete"],
        method=printable(protocol["method"] or "custom"),
        protocol=protocol,
        data=dict(protocol["data"]),
        visits=visits,
        numbers={
            **_scores(results["mean"]),
            "trainable": trainable,
            "trainable_percent": 100 * trainable / (source + added) if source + added else None,
            "seconds": _number(cost["seconds"]),
            "peak_memory_mb": _number(cost["peak_memory_mb"]),
        },
        curve=[(seen, error) for seen, error in curve if seen is not None and error is not None],
        hardware=printable(cost.get("device", "?")) + (f" × {processes}" if processes != 1 else ""),
        warnings=[printable(warning) for warning in results.get("warnings", [])],
    )


def _scores(entry: dict[str, Any]) -> dict[str, float | None]:
    return {key: _number(entry[key] if key == "error" else entry.get(key)) for key in METRICS}


def _number(value: Any) -> float | None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, int | float)):
        raise TypeError(f"{value!r:.40} is not a number")
    return value if value is not None and abs(value) < 1e100 else None
