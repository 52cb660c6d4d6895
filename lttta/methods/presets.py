"""The methods in configs/methods, each a YAML file of parts.

A file's `model` builds on the preset that it `extends`. Sections named after a profile then
override it, from the most general to the most particular.
"""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import yaml

from lttta.errors import InputError, suggest

Settings = dict[str, Any]

DEFAULT_METHOD = "auto"
# With no statistics to adapt, all of the gain must come from the weights, at a higher rate.
WITHOUT_BATCHNORM = "without_batchnorm"
_FOLDER = files("lttta.configs") / "methods"
_PROFILES = {
    "cifar10c": ["cifar10c"],
    "cifar100c": ["cifar100c"],
    "imagenetc": ["imagenetc"],
    "imagenet3dcc": ["imagenetc", "imagenet3dcc"],
    "digits": ["cifar10c", "digits"],
}


def names() -> list[str]:
    paths = (path.name for path in _FOLDER.iterdir())
    return sorted(name.removesuffix(".yaml") for name in paths if name.endswith(".yaml"))


def load(name: str, profiles: Sequence[str] = ()) -> Settings:
    """A preset's facts, with its parts for those profiles under "model"."""
    if name not in names():
        raise InputError(f"There is no method {name!r}. {suggest(name, names())}")
    own = yaml.safe_load((_FOLDER / f"{name}.yaml").read_text(encoding="utf-8"))
    inherited = load(own["extends"], profiles) if "extends" in own else {"model": {}}
    model = inherited["model"]
    for section in ("model", *profiles):
        model = merge(model, own.get(section, {}))
    return {**inherited, "tasks": [], **own, "model": model}


def require_task(name: str, task: str | None) -> None:
    """Every preset classifies. Its `tasks` are the profiles of those that it does besides."""
    if task is not None and task not in load(name)["tasks"]:
        able = ", ".join(each for each in names() if task in load(each)["tasks"])
        raise InputError(f"The method {name} has no meaning for {task}. Choose from: {able}.")


def depends_on_model(name: str) -> bool:
    return any(section in load(name) for section in (*_PROFILES, "own_model", WITHOUT_BATCHNORM))


def needs_source_data(name: str) -> bool:
    return "source_data" in load(name)


def benchmark_profiles(benchmark: str) -> list[str]:
    if benchmark not in _PROFILES:
        raise InputError(f"There is no benchmark {benchmark!r}. {suggest(benchmark, _PROFILES)}")
    return _PROFILES[benchmark]


def model_profiles(classes: int) -> list[str]:
    """Outside a benchmark, the settings of the one whose class count is nearest."""
    nearest = "cifar10c" if classes <= 30 else "cifar100c" if classes <= 300 else "imagenetc"
    return [nearest, "own_model"]


def merge(base: Settings, changes: Settings) -> Settings:
    """Merge deeply, except that a part of another class keeps only the old one's rate."""
    merged = dict(base)
    for key, change in changes.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(change, str) and "class_path" in old:
            change = {"class_path": change}
        if isinstance(old, dict) and isinstance(change, dict):
            change = merge(old if _same_class(old, change) else _rate_only(old), change)
        merged[key] = change
    return merged


def _rate_only(part: Settings) -> Settings:
    arguments = part.get("init_args", {})
    return {"init_args": {"lr": arguments["lr"]}} if "lr" in arguments else {}


def _same_class(old: Settings, new: Settings) -> bool:
    # A class may be named in full or by its last word.
    old_class, new_class = (part.get("class_path", "").split(".")[-1] for part in (old, new))
    return new_class in ("", old_class)
