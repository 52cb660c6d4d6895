"""Composing a run's configuration: the preset, then the config files, then the user's flags."""

import argparse
from dataclasses import dataclass
from pathlib import Path

from lttta.errors import InputError
from lttta.methods import building, presets
from lttta.methods.presets import Settings, merge
from lttta.runs.config import read_config
from lttta.runs.stored import StoredRun
from lttta.sources import load_source
from lttta.tasks import task_named

EARLY_FLAGS = ("model.source", "model.weights", "model.weights_key", "model.task", "data.benchmark")
# Each may stand alone, for true.
SWITCHES = ("--follow", "--log_images", "--baseline", "--data.class_subset")
LIST_FLAGS = (
    "--data.domains",
    "--data.corruptions",
    "--model.adapters.layers",
    "--model.mean",
    "--model.std",
)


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
    building.require_whole_lists(flags)
    config: Settings = {}
    for read in _configs(command, known):
        if read.get("method") and "model" in config:
            config["model"] = _without_parts(config["model"])
        # A file that names a method describes that one. A file that names none is like flags.
        if read.get("method") and known.method:
            read["model"] = _without_parts(read["model"])
        config = merge(config, read)
    if command != "predict":  # So that one config serves every command.
        config = {key: value for key, value in config.items() if key not in ("top_k", "follow")}
    model, data = config.setdefault("model", {}), config.setdefault("data", {})
    for flag in EARLY_FLAGS:
        section, key = config[flag.partition(".")[0]], flag.partition(".")[2]
        if getattr(known, key) is not None:
            section[key] = None if getattr(known, key) == "null" else getattr(known, key)
    if not model.get("source"):
        raise InputError(
            "No model was given. Pass --model.source timm:NAME, hf:NAME or "
            "FILE.py:factory, or a config such as --config configs/quickstart.yaml."
        )
    if not all(isinstance(model.get(key) or "", str) for key in ("source", "weights")):
        raise InputError("model.source and model.weights must be text. Correct them in the config.")
    own_parts = model.get("objective") or model.get("statistics")
    name = known.method or config.get("method") or ("custom" if own_parts else None)
    name = name or presets.DEFAULT_METHOD
    preset = None
    # In a file with parts of its own, a name that is no preset's is only a label.
    if name in presets.names() or not own_parts:
        presets.require_task(name, task_named(model.get("task")).profile)
        preset = presets.load(name, _profiles(name, model, data.get("benchmark")))["model"]
    # A run's own config names every part, and must not gain what its preset has gained since.
    complete = set(building.PART_NAMES) <= set(model)
    config.update(method=name, model=model if complete else merge(preset or {}, model))
    return Composition(config, _switched(_bracketed(flags)), known.resume, preset)


def _without_parts(model: Settings) -> Settings:
    return {key: model[key] for key in model if key not in building.PART_NAMES or key == "fitted"}


def _bracketed(flags: list[str]) -> list[str]:
    """Let a list be typed as `fog` or `fog,snow`, as well as `[fog,snow]`."""
    typed = []
    for before, flag in zip(["", *flags], flags, strict=False):
        name, equals, value = flag.partition("=")
        if before in LIST_FLAGS:
            name, equals, value = "", "", flag
        plain = (before in LIST_FLAGS or name in LIST_FLAGS) and value not in ("", "null")
        typed.append(f"{name}{equals}[{value}]" if plain and value[0] != "[" else flag)
    return typed


def _switched(flags: list[str]) -> list[str]:
    following = [*flags[1:], "--"]
    return [
        f"{flag}=true" if flag in SWITCHES and after.startswith("--") else flag
        for flag, after in zip(flags, following, strict=False)
    ]


def _early_parser() -> argparse.ArgumentParser:
    """For the flags that decide which preset applies, wherever they stand."""
    parser = argparse.ArgumentParser("lttta", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", type=Path, action="append", default=[])
    parser.add_argument("--resume", type=Path)
    for flag in ("method", *EARLY_FLAGS):
        parser.add_argument(f"--{flag}", dest=flag.split(".")[-1])
    return parser


def _configs(command: str, known: argparse.Namespace) -> list[Settings]:
    given = [read_config(path) for path in known.config]
    if known.resume is None:
        return given
    if command == "fit":
        raise InputError("A fit cannot be resumed. Run it again without --resume.")
    # The run's own config comes last, so the command that started it can simply be repeated.
    return [*given, StoredRun(known.resume).config]


def _profiles(method: str, model: Settings, benchmark: str | None) -> list[str]:
    # The model is loaded here only if the preset depends on it.
    if profile := task_named(model.get("task")).profile:
        return [profile]
    if not presets.depends_on_model(method):
        return []
    if presets.WITHOUT_BATCHNORM not in presets.load(method) and benchmark:
        return presets.benchmark_profiles(benchmark)
    source = load_source(
        model["source"], model.get("weights"), benchmark, weights_key=model.get("weights_key")
    )
    return building.profiles_for(source.model, benchmark)
