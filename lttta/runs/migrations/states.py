"""Saved states of earlier formats, brought up to the current one."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch

Memory = dict[str, Any]
Migration = Callable[[Mapping[str, Any]], dict[str, Any]]
ABSENT = "NoneType"


def from_format_2(state: Mapping[str, Any]) -> dict[str, Any]:
    """Format 2 changed only `auto`, so this takes format 1 as well.

    Today's `auto` does not train. It keeps the weights that the old one learned, and gathers its
    statistics and evidence anew.
    """
    identity, saved = state["identity"], state["learner"]
    if "recorders" in state and "scores" in (metrics := state["recorders"][0]):
        images = {segment: int(own["totals"][0]) for segment, own in metrics["scores"].items()}
        metrics = metrics | {"images": images, "task_scores": {}}
        state = {**state, "recorders": [metrics, *state["recorders"][1:]]}
    parts = identity["method parts"]
    if "Refereed" not in parts:
        parts = ["BatchStatistics" if part == "Lookalikes" else part for part in parts]
        return {**state, "format": 3, "identity": identity | {"method parts": parts}}
    learned = saved["student"] if saved["optimizer"] or saved["passes"].get("backwards") else None
    reset = parts[6]
    adapters = "Learned" if learned else ABSENT
    parts = [adapters, "SimilarImages", "EvidenceGate", ABSENT, ABSENT, ABSENT, reset, ABSENT]
    return {
        **state,
        "format": 3,
        "identity": identity | {"method parts": parts, "trainable parameters": {}},
        "learned": learned,
        "learner": {**saved, "student": {}, "optimizer": {}, "memory": None, "events": {}},
    }


def from_format_3(state: Mapping[str, Any]) -> dict[str, Any]:
    """Format 4 gave `auto` its clusters and a scale for each class. Both start with no effect."""
    saved = state["learner"]
    if "EvidenceGate" in state["identity"]["method parts"] and saved["memory"]:
        objective = saved["memory"]["objective"]
        offset = objective["_extra_state"]["offset"]
        none = offset[:0]
        objective = objective | {
            "centring._extra_state": {
                "offset": offset,
                "scale": torch.ones_like(offset),
                "lean": 0.0,
            },
            "centring.clusters._extra_state": {
                "features": none,
                "logits": none,
                "fit": None,
                "unfitted": 0,
            },
        }
        saved = {**saved, "memory": saved["memory"] | {"objective": objective}}
    return {**state, "format": 4, "learner": saved}


def _of_window(change: Callable[[Memory], Memory], to: int) -> Migration:
    """A migration of the objectives that keep a window. Other methods' states pass as they are."""

    def migrate(state: Mapping[str, Any]) -> dict[str, Any]:
        saved = state["learner"]
        objective = (saved["memory"] or {}).get("objective")
        if objective and {"EvidenceGate", "MismatchGate"} & set(state["identity"]["method parts"]):
            saved = {**saved, "memory": saved["memory"] | {"objective": change(objective)}}
        return {**state, "format": to, "learner": saved}

    return migrate


def _with_flatness(objective: Memory) -> Memory:
    """Format 5 gave the window's images a flatness. Theirs is unknown."""
    window = objective["window._extra_state"]
    unknown = torch.full_like(window["spectra"][:, 0], torch.nan)
    return objective | {"window._extra_state": window | {"flatness": unknown}}


def _with_lasting(objective: Memory) -> Memory:
    """Format 6 added the late statistics' logits, and a lasting score. None is known yet."""
    window, own = objective["window._extra_state"], dict(objective["_extra_state"])
    longer = {
        name: torch.cat([window[name], torch.zeros_like(window[name][:1])])
        for name in ("logits", "known")
    }
    changes = {"window._extra_state": window | longer}
    if "content" in own:
        lasting = {"content": own.pop("content"), "score": 0.0}
        lasting |= {"changed_at": window["end"], "seen": window["end"]}
        changes |= {"_extra_state": own, "lasting._extra_state": lasting}
    return objective | changes


def _with_features(objective: Memory) -> Memory:
    """Format 7 gave the window's images their features. Theirs are unknown."""
    window, own = objective["window._extra_state"], objective["_extra_state"]
    changes = {"window._extra_state": window | {"features": window["logits"][:2, :, :0]}}
    if "decision" in own:
        decision = dict(own["decision"])
        decision["on_trial"] = decision.pop("paused", False)
        changes["_extra_state"] = own | {"decision": decision}
    return objective | changes


def _with_joined_moments(objective: Memory) -> Memory:
    """Format 8 holds all the norms' moments side by side, and images may wait to be counted."""
    rest = {key: value for key, value in objective.items() if not key.startswith("bank.moments_")}
    moments = [objective[f"bank.moments_{index}"] for index in range(len(objective) - len(rest))]
    if runs := objective.get("runs._extra_state"):
        none = torch.cat([runs["spectra"][:0], runs["beliefs"][:0]], 1)
        rest["runs._extra_state"] = runs | {"waiting": none}
    # The last row was the source's, which the model holds.
    return rest | {"bank.moments": torch.cat(moments, 2)[:, :-1]} if moments else rest


def from_format_7(state: Mapping[str, Any]) -> dict[str, Any]:
    """A classifier now moves all of a reference's norms, each a part of the way.

    Where it has several, the window's moments were those of other features, and are gathered anew.
    """
    state = _of_window(_with_joined_moments, to=8)(state)
    sites = [value for key, value in (state.get("reference") or {}).items() if "/" in key]
    saved = state["learner"]
    classifies = "EvidenceGate" in state["identity"]["method parts"]
    if len(sites) < 2 or not (classifies and saved["memory"]):
        return state
    objective = saved["memory"]["objective"]
    moments, width = objective["bank.moments"], sum(site.numel() for site in sites)
    objective = objective | {
        "bank.moments": moments.new_zeros(*moments.shape[:2], width),
        "bank.filled": torch.zeros_like(objective["bank.filled"]),
    }
    return state | {"learner": {**saved, "memory": saved["memory"] | {"objective": objective}}}


MIGRATIONS: dict[int, Migration] = {
    2: from_format_2,
    3: from_format_3,
    4: _of_window(_with_flatness, to=5),
    5: _of_window(_with_lasting, to=6),
    6: _of_window(_with_features, to=7),
    7: from_format_7,
}


def fresh_memory(first: Mapping[str, Any], images: int) -> dict[str, Any]:
    """The memory for an old `auto` to go on with: empty, but for the count of its images."""
    memory = copy.deepcopy(dict(first))
    objective = memory.get("objective", {})
    objective.get("window._extra_state", {}).update(start=images, end=images)
    objective.get("lasting._extra_state", {}).update(changed_at=images, seen=images)
    objective.get("_extra_state", {}).update(since=images)
    return memory
