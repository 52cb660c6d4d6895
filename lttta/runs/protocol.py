"""All that decides whether two runs compare."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lttta import __version__
from lttta.cli.parser import CommandLine
from lttta.core.source import hash_tensors
from lttta.errors import InputError
from lttta.methods import parts
from lttta.runs.config import with_current_classes

_FIXED_ON_RESUME = (
    "command",
    "weights_hash",
    "preprocessing",
    "settings",
    "data",
    "seed",
    "precision",
    "baseline",
)


def describe(
    cli: CommandLine, config: dict[str, Any], initial: dict[str, Any] | None
) -> dict[str, Any]:
    source, method, preset = cli.model.source, cli.model.method, cli.composition.preset
    settings = parts.spelled_out(config["model"])
    return {
        "command": cli.command,
        "method": config["method"],
        "settings": settings,
        "published_settings": preset is not None and settings == parts.spelled_out(preset),
        "source": Path(source.name).name if ".py:" in source.name else source.name,
        "weights": cli.config.model.weights and cli.config.model.weights.name,
        "weights_hash": source.weights_hash,
        "preprocessing": {
            "mean": source.mean and list(source.mean),
            "std": source.std and list(source.std),
            "input_size": source.input_size,
        },
        "data": cli.datamodule.protocol(),
        "resets": method.reset.description if method.reset else None,
        "source_data": method.fitted_kind is not None,
        "initial_state": hash_tensors(initial["learner"]["student"]) if initial else None,
        "seed": cli.model.seed,
        "precision": cli.trainer.precision,
        "baseline": config["baseline"],
        "versions": {
            "lttta": __version__,
            **{name: version(name) for name in ("torch", "lightning")},
        },
    }


def check_unchanged(earlier: dict[str, Any], now: dict[str, Any], folder: Path) -> None:
    # A setting that an earlier release lacked takes its default.
    earlier = earlier | {"settings": parts.spelled_out(with_current_classes(earlier["settings"]))}
    for key in _FIXED_ON_RESUME:
        if json.dumps(earlier[key], sort_keys=True) != json.dumps(now[key], sort_keys=True):
            what = {"weights_hash": "model", "data": "stream"}.get(key, key)
            raise InputError(
                f"Cannot resume {folder}: the {what} changed since it ran. Put that back and use "
                f"`lttta {earlier['command']} --resume`, or start a new run from it with --state."
            )
