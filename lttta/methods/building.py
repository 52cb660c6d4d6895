"""From a method's settings, as plain data, to its parts."""

import argparse
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cache
from importlib import import_module
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.core.method import Method
from lttta.errors import InputError, option, without_noise
from lttta.methods import presets
from lttta.methods.presets import Settings

PART_NAMES = tuple(field.name for field in fields(Method))
# These change no prediction, or are recorded by their content.
_NOT_COMPARED = ("fitted", "health_every")


def profiles_for(model: nn.Module, benchmark: str | None) -> list[str]:
    """The preset sections for a model: by its benchmark or last layer's width, then its family."""
    layers = list(model.modules())
    family = (
        [] if any(isinstance(each, _BatchNorm) for each in layers) else [presets.WITHOUT_BATCHNORM]
    )
    linear = [layer.out_features for layer in layers if isinstance(layer, nn.Linear)]
    convolutions = [layer.out_channels for layer in layers if isinstance(layer, nn.Conv2d)]
    if benchmark:
        return presets.benchmark_profiles(benchmark) + family
    return presets.model_profiles((linear or convolutions or [0])[-1]) + family


def build(settings: Settings) -> Method:
    parsed = _parse(settings)
    try:
        return _parser().instantiate(parsed).model
    except ValueError as error:  # The parser wraps what a part refuses.
        raise InputError(without_noise(error)) from error


def override(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Apply values that are named as the `--model.*` flags are."""
    flags = [f"--model.{name}={_as_typed(value)}" for name, value in overrides.items()]
    require_whole_lists(flags)
    dumped = _parser().dump(_parse(settings, flags), "json", skip_unset=False, skip_validation=True)
    return json.loads(dumped)["model"]


def require_whole_lists(flags: Sequence[str]) -> None:
    """jsonargparse would take the index for the list's first value, and the value for its next."""
    for flag in flags:
        name, _, index = flag.partition("=")[0].rpartition(".")
        if name.startswith("--") and index.isdigit():
            raise InputError(
                f"One value of a list cannot be set alone. Give {option(name[2:])} all its values."
            )


def spelled_out(settings: Settings) -> Settings:
    """The parts with every default and full class path, so that equal methods compare equal."""
    complete = override({name: settings[name] for name in PART_NAMES if name in settings}, {})
    return {name: part for name, part in complete.items() if name not in _NOT_COMPARED}


def import_preset_parts() -> None:
    """A part can be given by its class's name alone once its module is imported."""
    for module in ("adapters", "callbacks", "norms", "objectives", "priors"):
        import_module(f"lttta.{module}")
    for part in presets.load(presets.DEFAULT_METHOD)["model"].values():
        if isinstance(part, dict) and "." in part["class_path"]:
            import_module(part["class_path"].rpartition(".")[0])


def _as_typed(value: Any) -> str:
    if isinstance(value, type):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, dict | list | tuple) or value is None:
        return json.dumps(value, default=str)
    return str(value.item() if hasattr(value, "item") else value)


def _parse(settings: Settings, flags: Sequence[str] = ()) -> Namespace:
    try:
        return _parser().parse_args([f"--config={yaml.safe_dump({'model': settings})}", *flags])
    except argparse.ArgumentError as error:
        raise InputError(
            f"{without_noise(error)}\nThe parts are: {', '.join(PART_NAMES)}."
        ) from error


@cache
def _parser() -> ArgumentParser:
    import_preset_parts()
    parser = ArgumentParser(exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--config", action="config")
    parser.add_class_arguments(Method, "model")
    return parser
