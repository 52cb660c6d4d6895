"""Configs and protocols of earlier releases."""

from typing import Any

from lttta.methods.presets import Settings

MOVED = {
    "lttta.norms.Lookalikes": "lttta.auto.Lookalikes",
    "lttta.objectives.Refereed": "lttta.auto.Refereed",
}


def with_current_classes(parts: Settings) -> Settings:
    """Parts that an earlier release named, under the class paths that they have now."""
    current = dict(parts)
    for name, part in parts.items():
        if isinstance(part, dict) and part.get("class_path") in MOVED:
            current[name] = part | {"class_path": MOVED[part["class_path"]]}
        elif isinstance(part, str):
            current[name] = MOVED.get(part, part)
    return current


def with_current_keys(protocol: dict[str, Any]) -> dict[str, Any]:
    """Before 0.3.0, no set-up was checked, and images were always centre-cropped."""
    data = {"crop": "center", "bit_depth": None} | protocol["data"]
    return {"checked": False} | protocol | {"data": data}
