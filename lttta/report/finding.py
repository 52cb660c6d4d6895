"""Finding results files, and taking from each what the report compares."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lttta.errors import InputError, printable
from lttta.runs.layout import RESULTS
from lttta.runs.migrations.configs import with_current_keys
from lttta.runs.results import Results, Visit, load


@dataclass
class Run:
    name: str
    complete: bool
    method: str
    protocol: dict[str, Any]
    data: dict[str, Any]
    visits: list[Visit]
    numbers: dict[str, float | None]
    curve: list[tuple[float, float]]
    hardware: str
    warnings: list[str]
    home: Path
    results: Results

    @property
    def order(self) -> tuple[tuple[str, float | None], ...]:
        return tuple((visit.name, visit.severity) for visit in self.visits)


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
            cause = f"holds no {RESULTS}" if path.is_dir() else "does not exist"
            unreadable.append(printable(f"{path} {cause}. Give the --output folder of a run."))
        files.update(dict.fromkeys(file.resolve() for file in found))
    homes = [file.parent if file.name == RESULTS else file for file in files]
    runs = []
    base = os.path.commonpath([home.parent for home in homes]) if homes else ""
    for file, home in zip(files, homes, strict=True):
        try:
            runs.append(_run(printable(home.relative_to(base)), file.parent, load(file)))
        except InputError as error:
            unreadable.append(printable(error))
    return runs, unreadable


def _results_under(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, children, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        children[:] = [] if real in seen else sorted(children, key=natural)
        seen.add(real)
        if RESULTS in files:
            yield Path(parent, RESULTS)


def _run(name: str, home: Path, results: Results) -> Run:
    counts, cost = results.parameters, results.cost
    protocol = with_current_keys(dict(results.protocol))
    total = counts.source + counts.added
    return Run(
        name=name,
        complete=results.complete,
        method=results.protocol.method or "custom",
        protocol=protocol,
        data=protocol["data"],
        visits=results.domains,
        numbers={
            **dict(results.mean),
            "trainable": counts.trainable,
            "trainable_percent": 100 * counts.trainable / total if total else None,
            "seconds": cost.seconds,
            "peak_memory_mb": cost.peak_memory_mb,
        },
        curve=[(x, y) for x, y in results.curve if x is not None and y is not None],
        hardware=cost.device + (f" × {cost.processes}" if cost.processes != 1 else ""),
        warnings=results.warnings,
        home=home,
        results=results,
    )
