"""Saved states: what a learner has become, and which model and method it belongs to."""

import io
import pickle
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from lttta.adapters.learned import Learned
from lttta.core.learner import Learner
from lttta.core.method import Method
from lttta.core.source import same_logits
from lttta.errors import InputError, option
from lttta.files import atomic
from lttta.runs.layout import STATE
from lttta.runs.migrations.states import MIGRATIONS, fresh_memory

FORMAT = 8
_SLOTS = ("adapters", "statistics", "objective", "prior", "teacher", "restoration", "reset")


def capture(learner: Learner) -> dict[str, Any]:
    adapters = learner.method.adapters
    return {
        "format": FORMAT,
        "identity": _identity(learner),
        "image_size": learner.network.image_size,
        "batch_size": learner.batch_size,
        "fingerprint": learner.fingerprint,
        "learner": learner.state_dict(),
        "reference": learner.reference,
        "learned": adapters.values if isinstance(adapters, Learned) else None,
    }


def brought(state: Mapping[str, Any], method: Method, weights_hash: str) -> tuple[Method, Any]:
    """The method and the measured reference that a learner needs to take this state."""
    if state["identity"]["source weights"] != weights_hash:
        return method, None  # `restore` refuses it.
    if state.get("learned") and method.adapters is None:
        method = replace(method, adapters=Learned(state["learned"]))
    return method, state.get("reference")


def restore(learner: Learner, state: Mapping[str, Any]) -> None:
    """Load a state, or refuse it and leave the learner as it was."""
    saved = state["learner"]
    if saved["memory"] and learner.reference and not state.get("reference"):
        raise InputError(
            "The saved state does not fit: it was made without a reference. Leave out "
            f"{option('model.reference')}, or start afresh."
        )
    # The stream's statistics are of no use at other sites than those where they were gathered.
    if saved["memory"] is None or _other_sites(learner.reference, state.get("reference")):
        saved = {**saved, "memory": fresh_memory(learner.first_memory, state.get("images", 0))}
    theirs = {**state["identity"], "settings": _layout(saved["memory"])}
    for key, own in {**_identity(learner), "settings": _layout(learner.first_memory)}.items():
        if theirs[key] != own:
            raise InputError(
                f"The saved state does not fit: it was made with other {key}. Use the model and "
                "method that made it, or start afresh."
            )
    then, now = state.get("fingerprint"), learner.fingerprint
    comparable = tuple(state["image_size"]) == tuple(learner.network.image_size)
    if comparable and then is not None and now is not None and not same_logits(then.cpu(), now):
        raise InputError(
            "The saved state does not fit: the model has the same weights, but gives other logits. "
            "Put back the code and the normalization that it had, or start afresh."
        )
    learner.load_state_dict(saved)


def _other_sites(ours: Mapping[str, Any] | None, theirs: Mapping[str, Any] | None) -> bool:
    return ours is not None and theirs is not None and ours.keys() != theirs.keys()


def current(state: Any, name: str) -> dict[str, Any]:
    """A state of any release, in today's format."""
    whole = isinstance(state, Mapping) and ("learner" in state) == ("identity" in state)
    if not whole or "format" not in state:
        raise InputError(f"{name} is not an lttta state. Give a run's folder, or its {STATE}.")
    if state["format"] not in range(1, FORMAT + 1):
        raise InputError(
            f"{name} has format {state['format']}, and this version reads up to {FORMAT}. "
            "Upgrade lttta."
        )
    for latest, migrate in MIGRATIONS.items():
        if state["format"] <= latest and "learner" in state:
            state = migrate(state)
    return dict(state)


def write(state: Mapping[str, Any], folder: Path) -> None:
    # Through memory, since torch's own writer hides a full disk behind a RuntimeError.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    with atomic(folder / STATE) as path:
        path.write_bytes(buffer.getbuffer())


def read(path: Path) -> dict[str, Any]:
    """Read a state file, or the one in a run's folder, without running any code from it."""
    path = path / STATE if path.is_dir() else path
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (
        OSError,
        RuntimeError,
        EOFError,
        KeyError,
        IndexError,
        ValueError,
        pickle.UnpicklingError,
    ) as error:
        if kind := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise InputError(
                f"{path} holds a {kind[1]}, which cannot be loaded without running code. Keep "
                "only tensors, numbers, text, lists and dicts in a part's state."
            ) from error
        raise InputError(
            f"{path} is missing, cut short or damaged. Restore it from a copy, or start a new run "
            "with --config and that run's config.yaml."
        ) from error
    return current(state, str(path))


def _layout(memory: Mapping[str, Any]) -> dict[str, Any]:
    """What the parts remember, and in which shapes. Settings such as a count of views change it."""
    return {
        part: {name: getattr(value, "shape", None) for name, value in values.items()}
        for part, values in memory.items()
    }


def _identity(learner: Learner) -> dict[str, Any]:
    optimizer = learner.updater.optimizer if learner.updater else None
    parts = [*(getattr(learner.method, slot) for slot in _SLOTS), optimizer]
    parameters = learner.weights.parameters
    return {
        "source weights": learner.weights_hash,
        "method parts": [type(part).__name__ for part in parts],
        "fitted values": learner.fitted_hash,
        "trainable parameters": {name: list(value.shape) for name, value in parameters.items()},
    }
