"""The one way to open a run's folder."""

from functools import cached_property
from pathlib import Path
from typing import Any

from lttta.errors import InputError
from lttta.runs import config, results, state
from lttta.runs.layout import CONFIG, FILES, STATE
from lttta.tasks.segmentation import MASKS


class StoredRun:
    """What a run of any release has left. Each file is read once, when it is first needed."""

    def __init__(self, folder: Path) -> None:
        if not (folder / CONFIG).is_file():
            raise InputError(
                f"{folder} holds no run. Give the folder of an `lttta test` or `lttta predict`."
            )
        self.folder = folder

    @cached_property
    def config(self) -> dict[str, Any]:
        return config.read_config(self.folder / CONFIG)

    @cached_property
    def state(self) -> dict[str, Any] | None:
        """None for a run that stopped before its first save."""
        return state.read(self.folder) if (self.folder / STATE).exists() else None

    @cached_property
    def results(self) -> dict[str, Any] | None:
        return results.read(self.folder)

    @property
    def saved_results(self) -> dict[str, Any] | None:
        """The results as of the last save. The state is written first, and so may be ahead."""
        return self.state["results"] if self.state else self.results

    def require_state(self) -> dict[str, Any]:
        if self.state is None:
            raise InputError(
                f"{self.folder} has no {STATE}. Restore it, or start a new run with --config and "
                "that run's config.yaml."
            )
        return self.state


def require_unused(folder: Path) -> None:
    if any((folder / name).exists() for name in (*FILES, MASKS)):
        raise InputError(
            f"{folder} already holds a run, or files that one would overwrite. Choose another "
            "--output, or carry a stopped run on with --resume."
        )
