"""Reading a sweep from its file and the command line."""

import json
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from lttta.errors import InputError, suggest
from lttta.files import read_text

FORMAT = 1
REPLACEABLE = ("config", "methods", "orders", "seeds", "source_data")
MERGED = ("flags", "method_flags", "overrides")
RESERVED = {"config": "config", "method": "methods", "output": "--output", "resume": "--output"}

Flags = dict[str, str]


@dataclass
class Block:
    """One product of methods, orders, seeds and axes. Later flags win, in the order below."""

    name: str
    config: Path
    methods: list[str]
    orders: list[str]
    seeds: list[str]
    flags: Flags
    method_flags: dict[str, Flags]
    axes: list[dict[str, Flags]]
    passed_on: Flags
    source_data: str | None


def _packaged(*parts: str) -> Path:
    return Path(str(files("lttta.configs")), *parts)


def shipped() -> list[str]:
    return sorted(file.stem for file in _packaged("sweeps").glob("*.yaml"))


def _find(name: str, kind: str, packaged: Path, beside: Path | None = None) -> Path:
    path = Path(name).expanduser()
    candidates = [path, *([beside / path] if beside else [])]
    # Only the package's own names: a mistyped path to the user's file must not find ours.
    if path.parent.as_posix() in (".", "sweeps", "configs", "configs/sweeps"):
        candidates.append(packaged / f"{path.name.removesuffix('.yaml')}.yaml")
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    choices = sorted(file.stem for file in packaged.glob("*.yaml"))
    raise InputError(f"There is no {kind} {name}. {suggest(path.stem, choices)}")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        return _mapping(yaml.safe_load(read_text(path)), str(path))
    except yaml.YAMLError as error:
        raise InputError(f"Cannot read {path} as YAML: {error}") from error


def load_blocks(
    file: str | None, given: dict[str, Any], vary: dict[str, Any], passed_on: dict[str, Any]
) -> list[Block]:
    path = _find(file, "sweep", _packaged("sweeps")) if file else None
    top = read_yaml(path) if path else {}
    if (version := top.pop("format", FORMAT)) != FORMAT:
        raise InputError(f"{path} has format {version}, and this lttta reads {FORMAT}. Upgrade it.")
    blocks = []
    for name, own in (_mapping(top.pop("blocks", None), "blocks") or {"": {}}).items():
        own = _mapping(own, f"block {name}")
        merged = {
            key: {**_mapping(top.get(key), key), **_mapping(own.get(key), key)} for key in MERGED
        }
        merged["overrides"].update(vary)
        entries = {**top, **own, **merged, **given}
        blocks.append(_block(name, entries, _flags(passed_on), path.parent if path else None))
    return blocks


def _block(name: str, entries: dict[str, Any], passed_on: Flags, beside: Path | None) -> Block:
    for key in entries.keys() - {*REPLACEABLE, *MERGED}:
        choices = (*REPLACEABLE, *MERGED, "blocks")
        raise InputError(f"A sweep has no key {key!r}. {suggest(key, choices)}")
    if not entries.get("config"):
        raise InputError(
            "A sweep needs a config: give --config configs/cifar10c.yaml, or one of the sweeps "
            f"{', '.join(shipped())}."
        )
    axes = {axis: _axis(axis, options) for axis, options in entries["overrides"].items()}
    orders, seeds = _values(entries, "orders"), _values(entries, "seeds")
    varied = {
        **axes,
        "orders": {order: {"data.order": order} for order in orders},
        "seeds": {seed: {"seed_everything": seed} for seed in seeds},
    }
    for axis, options in varied.items():
        left = {frozenset({**flags, **passed_on}.items()) for flags in options.values()}
        if len(left) < len({frozenset(flags.items()) for flags in options.values()}):
            clash = next(flag for flag in passed_on if any(flag in f for f in options.values()))
            raise InputError(f"--{clash} is varied by the sweep's {axis}. Drop one of the two.")
    if wrong := [seed for seed in seeds if not seed.isdecimal()]:
        raise InputError(f"A seed is a whole number, or a range such as 0-2, not {wrong[0]!r}.")
    source_data = entries.get("source_data")
    return Block(
        name=name,
        config=_find(str(entries["config"]), "config", _packaged(), beside),
        methods=_values(entries, "methods"),
        orders=orders,
        seeds=seeds,
        flags=_flags(entries["flags"]),
        method_flags={method: _flags(own) for method, own in entries["method_flags"].items()},
        axes=list(axes.values()),
        passed_on=passed_on,
        source_data=None if source_data is None else str(source_data),
    )


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise InputError(f"{what} must be a mapping of `name: value` lines, not {value!r:.60}.")
    return {str(key): item for key, item in (value or {}).items()}


def _values(entries: dict[str, Any], key: str) -> list[str]:
    """A list as people write it: `a b`, `a,b`, `[a, b]`, or `0-9` for a range."""
    given = entries.get(key)
    if given is None:
        return []
    text = " ".join(map(str, given)) if isinstance(given, list) else str(given)
    values = []
    for word in re.findall(r"[^\s,\[\]]+", text):
        span = re.fullmatch(r"(\d{1,4})-(\d{1,4})", word)
        values += [*map(str, range(int(span[1]), int(span[2]) + 1))] or [word] if span else [word]
    if not values:
        raise InputError(f"The sweep's {key} are empty. List some, or leave them out.")
    return list(dict.fromkeys(values))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _flags(given: Any) -> Flags:
    flags = {
        flag.removeprefix("--"): _text(value)
        for flag, value in _mapping(given, "A set of flags").items()
    }
    for flag in flags.keys() & RESERVED.keys():
        raise InputError(f"The sweep sets each run's --{flag}. Use the sweep's {RESERVED[flag]}.")
    return flags


def _axis(axis: str, options: Any) -> dict[str, Flags]:
    """Named sets of flags, or a list of values for the flag that names the axis."""
    if not options:
        raise InputError(f"The override {axis} has no values. List some, or leave it out.")
    if not isinstance(options, list):
        return {name: _flags(flags) for name, flags in _mapping(options, axis).items()}
    short = axis.rpartition(".")[2]
    return {f"{short}={_text(value)}": _flags({axis: value}) for value in options}
