"""Composing a run's configuration: the preset, then the config files, then the user's flags."""

import argparse
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import yaml

from lttta import parts, presets
from lttta.errors import InputError, suggest
from lttta.presets import Settings, merge
from lttta.sources import load_source

CONFIG_FILE = "config.yaml"


@dataclass
class Composition:
    """What the parser is given, and the preset that it came from, if any."""

    config: Settings
    flags: list[str]
    resume: Path | None
    preset: Settings | None


def compose(command: str, arguments: list[str]) -> Composition:
    known, flags = _early_parser().parse_known_args(arguments)
    if "-h" in flags or any(flag.partition("=")[0].endswith(("--help", ".help")) for flag in flags):
        return Composition({}, flags, None, None)
    config: Settings = {}
    for path in _config_paths(command, known):
        config = merge(config, read_config(path))
    model, data = config.setdefault("model", {}), config.setdefault("data", {})
    for section, key in ((model, "source"), (model, "weights"), (data, "benchmark")):
        if getattr(known, key) is not None:
            section[key] = None if getattr(known, key) == "null" else getattr(known, key)
    if not model.get("source"):
        raise InputError(
            "No model was given. Pass --model.source timm:NAME, robustbench:NAME or "
            "FILE.py:factory, or a config such as --config configs/quickstart.yaml."
        )
    if known.method:
        model = {key: model[key] for key in model if key not in parts.PART_NAMES or key == "fitted"}
    own_parts = model.get("objective") or model.get("statistics")
    name = known.method or config.get("method") or ("custom" if own_parts else None)
    name = name or presets.DEFAULT_METHOD
    preset = None
    # In a file with parts of its own, a name that is no preset's is only a label.
    if name in presets.names() or not own_parts:
        presets.load(name)
        preset = presets.load(name, _profiles(model, data))["model"]
    config.update(method=name, model=merge(preset or {}, model))
    return Composition(config, flags, known.resume, preset)


def read_config(path: Path) -> Settings:
    """Read a file, or the packaged config of that name when no such file is at hand."""
    packaged = files("lttta.configs")
    shipped = sorted(each.name for each in packaged.iterdir() if each.name.endswith(".yaml"))
    if path.is_file():
        content = path.read_bytes()
    elif path.name in shipped and str(path.parent) in (".", "configs"):
        content = (packaged / path.name).read_bytes()
    else:
        choices = [f"configs/{name}" for name in shipped]
        raise InputError(f"There is no config {path}. {suggest(str(path), choices)}")
    try:
        config = yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML. Correct it at this place: {error}") from error
    if not isinstance(config, dict) or not all(
        isinstance(config.get(section, {}), dict) for section in ("model", "data", "trainer")
    ):
        raise InputError(f"{path} must hold sections such as model: and data:. See configs/.")
    return config


def _early_parser() -> argparse.ArgumentParser:
    """For the flags that decide which preset applies, wherever they stand."""
    parser = argparse.ArgumentParser("lttta", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", type=Path, action="append", default=[])
    parser.add_argument("--resume", type=Path)
    for flag in ("--method", "--model.source", "--model.weights", "--data.benchmark"):
        parser.add_argument(flag, dest=flag.strip("-").split(".")[-1])
    return parser


def _config_paths(command: str, known: argparse.Namespace) -> list[Path]:
    if known.resume is None:
        return known.config
    if command == "fit" or not (known.resume / CONFIG_FILE).is_file():
        raise InputError(
            f"{known.resume} holds no run to resume. Give the folder of a stopped `lttta test` or "
            "`lttta predict`."
        )
    # The run's own config comes last, so the command that started it can simply be repeated.
    return [*known.config, known.resume / CONFIG_FILE]


def _profiles(model: Settings, data: Settings) -> list[str]:
    if data.get("benchmark"):
        return presets.benchmark_profiles(data["benchmark"])
    weights = Path(model["weights"]) if model.get("weights") else None
    return parts.profiles_for(load_source(model["source"], weights).model)
