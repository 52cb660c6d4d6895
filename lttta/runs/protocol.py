"""All that decides whether two runs compare."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves

from lttta.core.source import hash_tensors
from lttta.core.version import __version__
from lttta.data import StreamData
from lttta.methods import building
from lttta.methods.presets import Settings
from lttta.module import Adaptation


def describe(
    module: Adaptation,
    data: StreamData,
    config: Settings,
    preset: Settings | None,
    initial: dict[str, Any] | None,
) -> dict[str, Any]:
    source, method, weights = module.source, module.method, config["model"]["weights"]
    folder = config["model"]["reference"]
    referred = module.reference is not None and method.takes_reference
    settings = building.spelled_out(config["model"])
    return {
        "command": "test" if module.labelled else "predict",
        "method": config["method"],
        "task": module.task.name,
        "settings": settings,
        "published_settings": preset is not None and settings == building.spelled_out(preset),
        "source": _without_folder(source.name),
        "weights": weights and Path(weights).name,
        "weights_hash": source.weights_hash,
        "preprocessing": {
            "mean": source.mean and list(source.mean),
            "std": source.std and list(source.std),
            "input_size": source.input_size,
        },
        "checked": module.check,
        "data": data.protocol(),
        "resets": method.reset.description if method.reset else None,
        "source_data": method.fitted_kind is not None or referred,
        "reference": (Path(folder).name if folder else "its state's") if referred else None,
        "initial_state": _hash_of(initial) if initial else None,
        "seed": module.seed,
        "precision": config["trainer"]["precision"],
        "baseline": config["baseline"],
        "versions": {
            "lttta": __version__,
            **{name: version(name) for name in ("torch", "lightning")},
        },
    }


def _without_folder(name: str) -> str:
    if name.startswith("hf:/"):
        return f"hf:{Path(name).name}"
    return Path(name).name if ".py:" in name else name


def _hash_of(state: dict[str, Any]) -> str:
    """Of its trained weights, or where nothing trains, of all else that it brings."""
    rest = tree_leaves([state["learner"]["memory"], state.get("learned"), state.get("reference")])
    tensors = {str(index): each for index, each in enumerate(rest) if isinstance(each, Tensor)}
    return hash_tensors(state["learner"]["student"] or tensors)
