"""A run's results.json."""

import json
import math
import platform
import resource
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from lttta.errors import InputError
from lttta.files import atomic
from lttta.core.learner import Learner

FORMAT = 1
FILE = "results.json"
SCORES = ("error", "nll", "brier", "ece")


def read(folder: Path) -> dict[str, Any] | None:
    """A run's results, if it has written any."""
    if not (path := folder / FILE).exists():
        return None
    try:
        found = json.loads(path.read_bytes())
        if found["format"] == FORMAT:
            return found
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} is damaged. Restore it from a copy, or start a new run."
        ) from error
    raise InputError(f"{path} has format {found['format']}, not {FORMAT}. Upgrade lttta.")


def write(results: dict[str, Any], folder: Path) -> None:
    with atomic(folder / FILE) as path:
        path.write_text(json.dumps(results, indent=1), encoding="utf-8")


