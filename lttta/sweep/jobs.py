"""From a sweep's blocks to its commands, each with a folder that belongs to its flags alone."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from lttta.errors import InputError
from lttta.files import file_hash
from lttta.methods import presets
from lttta.runs.config import read_config
from lttta.sweep.spec import Block, Flags, read_yaml

MAX_RUNS = 100_000
FOR_FITS = ("config", "method", "data.benchmark", "trainer.accelerator")
FOLDER_FLAGS = ("model.fitted", "state")


@dataclass(frozen=True, eq=False)
class Job:
    command: str
    flags: Flags
    config: dict[str, Any]
    name: str
    output: Path
    needs: "Job | None" = None

    @property
    def folder(self) -> Path:
        return self.output / self.name

    @property
    def log(self) -> Path:
        return self.output / "logs" / f"{self.name}.log"

    @property
    def inputs_record(self) -> Path:
        """Holds the fingerprint of the files and images that the job was started on."""
        return self.output / "logs" / f"{self.name}.inputs"

    def setting(self, flag: str) -> str | None:
        """A flag's value, or else the config's."""
        section, _, key = flag.partition(".")
        value = self.flags.get(flag, self.config[section].get(key))
        return None if value is None else str(value)

    def __str__(self) -> str:
        return self.name

    def argv(self) -> list[str]:
        flags = {**self.flags, "output": str(self.folder)}
        return [self.command, *(f"--{flag}={value}" for flag, value in flags.items())]


def plan_jobs(blocks: Sequence[Block], output: Path) -> list[Job]:
    """Each distinct run once, after the fit that it needs."""
    meaning, needs_source_data = cache(_meaning), cache(presets.needs_source_data)
    read = cache(read_config)
    jobs: dict[str, Job] = {}

    def add(command: str, flags: Flags, name: str, preset: str, needs: Job | None = None) -> Job:
        meanings = sorted((flag, meaning(flag, value)) for flag, value in flags.items())
        identity = (command, meanings, meaning("preset", preset), needs and needs.name)
        key = hashlib.sha256(repr(identity).encode()).hexdigest()
        if needs:
            flags = {**flags, "model.fitted": str(needs.folder)}
        return jobs.setdefault(
            key,
            Job(command, flags, read(Path(flags["config"])), f"{name}-{key[:10]}", output, needs),
        )

    for block in blocks:
        config = read_yaml(block.config)
        default = str(config["method"]) if config.get("method") in presets.names() else ""
        fitted = isinstance(model := config.get("model"), dict) and model.get("fitted")
        for method in block.method_flags:
            presets.load(method)  # Refuses a misspelt name.
        for folder, method, flags in _cells(block):
            preset, fit = method or default, None
            if preset and needs_source_data(preset) and not fitted and "model.fitted" not in flags:
                fit = add("fit", _fit_flags(block, flags), f"fitted/{preset}", preset)
            flags = {flag: value for flag, value in flags.items() if not flag.startswith("fit.")}
            add("test", flags, folder, preset, fit)
            if len(jobs) > MAX_RUNS:
                raise InputError(f"The sweep has over {MAX_RUNS:,} runs. Split it.")
    return list(jobs.values())


def _cells(block: Block) -> Iterator[tuple[str, str, Flags]]:
    """The folder, method and flags of each of a block's runs."""
    for options, method, order, seed in product(
        product(*(axis.items() for axis in block.axes)),
        block.methods or [""],
        block.orders or [""],
        block.seeds or [""],
    ):
        flags = _later_wins(
            {"config": str(block.config)},
            {"method": method} if method else {},
            block.flags,
            block.method_flags.get(method, {}),
            *(own for _, own in options),
            {"data.order": order} if order else {},
            {"seed_everything": seed} if seed else {},
            block.passed_on,
        )
        leaf = [method or "run", order and f"order{order}", seed and f"seed{seed}"]
        parts = [block.name, *(name for name, _ in options), "-".join(filter(None, leaf))]
        yield "/".join(_slug(part) for part in parts if part), method, flags


def _later_wins(*sets: Flags) -> Flags:
    """As on a command line, where a flag's place matters: a class comes before its arguments."""
    merged: Flags = {}
    for flags in sets:
        for flag, value in flags.items():
            merged.pop(flag, None)
            merged[flag] = value
    return merged


def _fit_flags(block: Block, flags: Flags) -> Flags:
    kept = {
        flag: value
        for flag, value in flags.items()
        if flag in FOR_FITS or flag.startswith(("model.", "fit."))
    }
    if block.source_data is None:
        return kept
    if not Path(block.source_data).expanduser().is_dir():
        raise InputError(
            f"--source_data {block.source_data} is no folder. Give the source model's training "
            "images, in a folder per class."
        )
    return {**kept, "data.root": block.source_data}


def _slug(text: str) -> str:
    return re.sub(r"[^\w=.+-]+", "_", text).strip("._")[:60] or "_"


def _meaning(flag: str, value: str) -> str:
    """What a flag stands for: a preset or a file may change under the same name."""
    if flag == "preset":
        preset = presets.load(value) if value else {}
        return repr(preset) + (_meaning(flag, preset["extends"]) if "extends" in preset else "")
    if flag in ("method", "data.benchmark"):
        return value
    if flag == "config":
        return yaml.safe_dump(read_yaml(Path(value)))
    name, factory = value.rsplit(":", 1) if ".py:" in value else (value, "")
    path = Path(os.path.expanduser(name))
    if flag in ("data.root", "data.clean_root"):
        return os.path.realpath(path)
    # os.path's tests, unlike Path's, take any text: most values are no paths at all.
    named = sorted(path.glob("*")) if flag in FOLDER_FLAGS and os.path.isdir(path) else [path]
    hashes = [file_hash(file) for file in named if os.path.isfile(file)]
    return " ".join([*hashes, factory]) if hashes else value
