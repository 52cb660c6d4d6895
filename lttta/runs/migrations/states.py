"""Saved states of earlier formats, brought up to the current one."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from lttta.core.learner import Learner

_RENAMED = {
    "doubts": "judge.doubts",
    "fallen_back": "judge.fallen_back",
    "roid.recent": "learning.roid.recent",
}


def from_format_1(state: Mapping[str, Any], learner: Learner, identity: dict[str, Any]) -> Any:
    """Format 2 changed only `auto`, which gained a pass, some memory, adapters and an optimizer.

    What was stored carries over, for every view that remains. What is new starts afresh.
    """
    parts, names = state["identity"]["method parts"], state["identity"]["trainable parameters"]
    kept = zip(parts, identity["method parts"], strict=True)
    if (
        "Refereed" not in parts
        or any(old not in (new, "NoneType") for old, new in kept)
        or any(identity["trainable parameters"].get(name) != names[name] for name in names)
    ):
        return state
    saved, weights = state["learner"], learner.weights
    objective = _refereed(saved["memory"]["objective"], learner.first_memory["objective"])
    optimizer = saved["optimizer"]
    if optimizer and len(names) < len(weights.parameters):
        optimizer = _widened(optimizer, saved["student"], learner)
    fresh = {type(each).__name__: each.state_dict() for each in learner.method.callbacks}
    grown = {key: identity[key] for key in ("method parts", "trainable parameters")}
    return {
        **state,
        "identity": state["identity"] | grown,
        "learner": {
            **saved,
            "student": weights.split(weights.start) | saved["student"],
            "optimizer": optimizer,
            "memory": saved["memory"] | {"objective": objective},
            "callbacks": fresh | saved["callbacks"],
        },
    }


def _refereed(old: dict[str, Any], fresh: dict[str, Any]) -> dict[str, Any]:
    """What other settings made keeps its shape, and is refused later."""
    memory = fresh | {_RENAMED.get(name, name): value for name, value in old.items()}
    waiting = old["_extra_state"]["waiting"]
    memory["learning._extra_state"] = {"waiting": waiting, "since_step": len(waiting), "pace": 1.0}
    memory["dissent"] = old["dissent"][: len(fresh["dissent"])]  # The presets have dropped views.
    if len(old["frozen_dissent"]) < len(fresh["frozen_dissent"]):  # One view, which had no rival.
        memory["frozen_dissent"] = fresh["frozen_dissent"]
    if "album.moments" in old and "album.moments" in fresh:
        # The shallow pass starts from the plain image's moments.
        rows = [*range(len(memory["dissent"]) - 2), 0][: len(fresh["album.moments"])]
        memory["album.moments"] = old["album.moments"][rows]
    return {name: memory[name] for name in fresh}


def _widened(optimizer: dict[int, Any], student: dict[str, Tensor], learner: Learner) -> Any:
    """The optimizer's state for the stored parameters, with none yet for the new ones."""
    names = list(learner.weights.parameters)
    if len(optimizer) > 1:  # It steps each tensor, not one vector.
        return {names.index(name): optimizer[index] for index, name in enumerate(student)}
    sizes = [tensor.numel() for tensor in student.values()]

    def widen(vector: Tensor) -> Tensor:
        return learner.weights.join(dict(zip(student, vector.split(sizes), strict=True)))

    return {0: {key: widen(old) if old.ndim else old for key, old in optimizer[0].items()}}
