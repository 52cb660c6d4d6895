"""Configs and protocols of earlier releases."""

from typing import Any

from lttta.methods import presets
from lttta.methods.presets import Settings

# What `auto` trained with before 0.4.0. What it learned comes back with its state.
NO_LEARNING = {"trainable": "nothing", "freeze_top": False} | dict.fromkeys(
    ("adapters", "prior", "optimizer", "teacher", "restoration")
)

REPLACED = {"least_recovery", "recentring", "least_survival"}
WEIGHED_BEFORE = {"offset", "restored", "frozen_peak"}
WITHOUT_ERROR = {"least_score": 1.0, "staying_score": -3.5}


def with_current_parts(parts: Settings) -> Settings:
    """The `auto` of releases before 0.4.0 becomes today's, whatever its settings were."""
    if _class_of(parts.get("objective")) == "Refereed":
        return parts | NO_LEARNING | presets.load("auto")["model"]
    if _class_of(parts.get("statistics")) == "Lookalikes":  # Which it was under other objectives.
        return parts | {"statistics": {"class_path": "lttta.norms.BatchStatistics"}}
    if _class_of(parts.get("objective")) == "EvidenceGate":
        return parts | {"objective": _with_features(_with_score(parts["objective"]))}
    return parts


def _with_score(gate: Any) -> Any:
    """Before 0.7.0, three thresholds stood where the score does. Before 0.8.0, it had no error.

    Settings that the user had changed are kept, if they still exist.
    """
    settings = gate.get("init_args", {}) if isinstance(gate, dict) else {}
    thresholds = settings.get("thresholds")
    if not isinstance(thresholds, dict):
        return gate
    today = presets.load("auto")["model"]["objective"]
    lacking = today["init_args"]["thresholds"].keys() - thresholds.keys()
    if not (thresholds.keys() >= REPLACED or lacking == {"score_error"}):
        return gate
    kept = {
        name: value
        for name, value in thresholds.items()
        if name not in REPLACED and value != WITHOUT_ERROR.get(name)
    }
    return presets.merge(today, gate | {"init_args": settings | {"thresholds": kept}})


def _with_features(gate: Any) -> Any:
    """Before 0.9.0, the score had other measures. Its weights hold only together, so all go."""
    settings = gate.get("init_args", {}) if isinstance(gate, dict) else {}
    score, today = settings.get("score"), presets.load("auto")["model"]["objective"]
    if not (isinstance(score, dict) and score.keys() >= WEIGHED_BEFORE):
        return gate
    return gate | {"init_args": settings | {"score": today["init_args"]["score"]}}


def _class_of(part: Any) -> str:
    path = str(part.get("class_path") if isinstance(part, dict) else part)
    return path.rpartition(".")[2] if path.startswith("lttta.") else path


def with_current_keys(protocol: dict[str, Any]) -> dict[str, Any]:
    """Before 0.3.0, no set-up was checked, and images were always centre-cropped."""
    data = {"crop": "center", "bit_depth": None, "class_subset": None, "follow": False}
    data |= protocol["data"]
    return (
        {"checked": False, "reference": None, "task": "classification"} | protocol | {"data": data}
    )
