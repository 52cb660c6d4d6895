"""Configs and protocols of earlier releases."""

from typing import Any

from lttta.methods import presets
from lttta.methods.presets import Settings

# What `auto` trained with before 0.4.0. What it learned comes back with its state.
NO_LEARNING = {"trainable": "nothing", "freeze_top": False} | dict.fromkeys(
    ("adapters", "prior", "optimizer", "teacher", "restoration")
)


def with_current_parts(parts: Settings) -> Settings:
    """The `auto` of releases before 0.4.0 becomes today's, whatever its settings were."""
    if _class_of(parts.get("objective")) == "Refereed":
        return parts | NO_LEARNING | presets.load("auto")["model"]
    if _class_of(parts.get("statistics")) == "Lookalikes":  # Which it was under other objectives.
        return parts | {"statistics": {"class_path": "lttta.norms.BatchStatistics"}}
    if _class_of(parts.get("objective")) == "EvidenceGate":
        return parts | {"objective": _with_score(parts["objective"])}
    return parts


def _with_score(gate: Any) -> Any:
    """Before 0.9.0, `auto` had another score, or none, and `least_content` among its thresholds.

    Settings that the user had changed are kept, if they still exist. The old weights do not.
    """
    settings = gate.get("init_args", {}) if isinstance(gate, dict) else {}
    thresholds = settings.get("thresholds")
    if not isinstance(thresholds, dict) or "least_content" not in thresholds:
        return gate
    today = presets.load("auto")["model"]["objective"]
    kept = {name: thresholds[name] for name in thresholds.keys() & today["init_args"]["thresholds"]}
    if "score_error" not in thresholds and kept.get("least_score") == 1:  # The default of 0.7.0.
        del kept["least_score"]
    return presets.merge(today, gate | {"init_args": settings | {"thresholds": kept, "score": {}}})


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
