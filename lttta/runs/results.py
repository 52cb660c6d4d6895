"""A run's results.json, and its one reader. Reports use it, so it must not import torch."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, StrictBool, StrictFloat, ValidationError

from lttta.errors import InputError, printable
from lttta.files import atomic
from lttta.runs.layout import RESULTS

FORMAT = 1
SCORES = ("error", "nll", "brier", "ece")
# Those of the other tasks, in %. Higher is better.
TASK_SCORES = {"miou": "mIoU", "map": "mAP", "f1": "F1"}


def _finite(value: float | None) -> float | None:
    """The bound leaves room to square a value, as a standard deviation does."""
    return value if value is not None and abs(value) < 1e100 else None


Number = Annotated[StrictFloat | None, AfterValidator(_finite)]
Count = Annotated[int, Field(strict=True, ge=0, lt=2**63)]
Text = Annotated[str, AfterValidator(printable)]


class Scores(BaseModel):
    error: Number
    nll: Number = None
    brier: Number = None
    ece: Number = None
    miou: Number = None
    frozen_miou: Number = None
    map: Number = None
    frozen_map: Number = None
    f1: Number = None


class Visit(Scores):
    """One stay in a domain."""

    name: Text
    severity: Count | StrictFloat | None
    samples: Count
    frozen_error: Number = None


class Pair(BaseModel):
    """Both models' errors on a domain or a class."""

    name: Text
    samples: Count
    error: float
    frozen_error: float


class Verdict(BaseModel):
    error: float
    frozen_error: float
    gain: float
    interval: tuple[float, float]
    worst_class: Pair


class Comparison(BaseModel):
    """With the frozen model. docs/running.md describes the keys."""

    unit: Text = "predictions"
    images: Count
    changed: float
    first_and_last: tuple[tuple[Count, Text], tuple[Count, Text]] | tuple[()]
    stretches: list[tuple[float, float] | tuple[float, float, float, float]]
    seconds_an_image: Number
    frozen_seconds_an_image: Number
    frozen_memory_mb: Number
    verdict: Verdict | None = None


class Protocol(BaseModel, extra="allow"):
    method: Text | None
    data: dict[str, Any]


class Parameters(BaseModel):
    source: Count
    added: Count
    trainable: Count


class Cost(BaseModel):
    seconds: Number
    peak_memory_mb: Number
    device: Text = "?"
    processes: Count = 1


class Results(BaseModel):
    """The keys that are checked, ready to show: text is printable, and numbers finite or None."""

    format: Literal[1]
    complete: StrictBool
    protocol: Protocol
    parameters: Parameters
    domains: list[Visit]
    mean: Scores
    cost: Cost
    curve: list[tuple[Number, Number]] = []
    images: Count = 0
    warnings: list[Text] = []
    notes: list[Text] = []
    comparison: Comparison | None = None


def read(path: Path) -> dict[str, Any] | None:
    """The results as stored, from a run's folder or a results file. None if there are none."""
    file = path if path.is_file() else path / RESULTS
    return _open(file)[0] if file.exists() else None


def load(file: Path) -> Results:
    return _open(file)[1]


def _open(file: Path) -> tuple[dict[str, Any], Results]:
    try:
        stored = json.loads(file.read_bytes())
        version = stored.get("format") if isinstance(stored, dict) else None
        if not (isinstance(version, int) and version > FORMAT):
            return stored, Results.model_validate(stored)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(
            f"{file} is damaged ({_cause(error)}). Restore it from a copy, or repeat the run."
        ) from error
    raise InputError(
        f"{file} has format {version}, and this lttta reads format {FORMAT}. Upgrade lttta."
    )


def _cause(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"]))
    return f"{where}: {first['msg']}" if where else "it is not a JSON object"


def write(results: dict[str, Any], folder: Path) -> None:
    with atomic(folder / RESULTS) as path:
        path.write_text(json.dumps(results, indent=1), encoding="utf-8")
