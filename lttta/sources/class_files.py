"""Files of class names, as data sets and training tools ship them."""

import ast
import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from lttta.errors import InputError
from lttta.files import read_text

Entries = list[tuple[int | None, str]]  # Each class's number, if it has one, and its name.
KEYS = ("id2label", "names", "classes", "class_names", "labels", "class_to_idx", "categories")
NAME_KEYS = ("name", "label", "class_name", "display_name")
HEADING = re.compile(
    r"(?i)(((class|label|category)[ _]?)?(id|index|idx|number|name)s?|(class|label)(e?s)?|category)"
)
WNID = re.compile(r"(n\d{8})[\s,;:_|]+(.+)")
NUMBERED = (
    re.compile(r"(?P<number>\d+)(\.0)?\s*[\s,;:=|.)]\s*(?P<name>.+)"),
    re.compile(r"(?P<name>.+?)\s*[\s,;:=|]\s*(?P<number>\d+)(\.0)?"),
)


def read_classes(path: Path) -> tuple[list[str], list[str] | None]:
    """The names in the order of the logits, and the WordNet ids if each has one."""
    text = read_text(path)
    structure = _structure(text, path)
    entries = _from_lines(text.splitlines()) if structure is None else _from_structure(structure)
    if len(entries) < 2:
        raise InputError(f"{path} names fewer than two classes. Write one name a line.")
    if entries[0][0] is not None and not _counts(entries):
        raise InputError(f"The numbers in {path} skip or repeat. Number each class once, from 0.")
    return _with_wnids(entries)


def from_lines(lines: Sequence[str]) -> list[str]:
    return _with_wnids(_from_lines(lines))[0]


def _with_wnids(entries: Entries) -> tuple[list[str], list[str] | None]:
    names = [name for _, name in sorted(entries, key=lambda entry: entry[0] or 0)]
    split = [found for name in names if (found := WNID.fullmatch(name))]
    if len(split) < len(names):
        return names, None
    return [_unquoted(found[2]) for found in split], [found[1] for found in split]


def _structure(text: str, path: Path) -> Any:
    """JSON, a Python literal or YAML. None for plain lines."""
    start = re.sub(r"^\w+\s*=\s*", "", text.strip())
    if not start.startswith(("[", "{")) and path.suffix.lower() not in (".yaml", ".yml"):
        return None
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(start)
    with suppress(yaml.YAMLError):  # The base loader leaves a class called "no" as text.
        return yaml.load(start, yaml.BaseLoader)
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        raise InputError(f"{path} is not valid JSON or YAML. Correct it, or list one name a line.")
    return None


def _from_structure(found: Any) -> Entries:
    if isinstance(found, dict):
        for key in KEYS:
            if isinstance(found.get(key), dict | list):
                return _from_structure(found[key])
        if all(isinstance(value, int) for value in found.values()):
            return [(number, str(name)) for name, number in found.items()]
        if all(str(key).isdecimal() for key in found):
            return [(int(number), _name(name)) for number, name in found.items()]
        if all(str(value).isdecimal() for value in found.values()):
            return [(int(number), str(name)) for name, number in found.items()]
        pairs = sorted(f"{key} {_name(name)}" for key, name in found.items())
        return [(None, pair) for pair in pairs] if all(map(WNID.fullmatch, pairs)) else []
    return [(_number(each), _name(each)) for each in found] if isinstance(found, list) else []


def _number(value: Any) -> int | None:
    number = str(value.get("id", value.get("index"))) if isinstance(value, dict) else ""
    return int(number) if number.isdecimal() else None


def _name(value: Any) -> str:
    if isinstance(value, dict):
        return next((str(value[key]) for key in NAME_KEYS if key in value), str(value))
    return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _from_lines(lines: Sequence[str]) -> Entries:
    lines = [_unquoted(line.strip().rstrip(",;\t ")) for line in lines]
    lines = [line for line in lines if line and not re.match(r"#\s|sep=.$", line)]
    if len(lines) == 1:
        lines = [cell.strip() for cell in next(csv.reader(lines, skipinitialspace=True))]
    headings = [all(map(HEADING.fullmatch, re.split(r'[,;\t|"]+', line))) for line in lines[:3]]
    for start in (0, *(place + 1 for place, heading in enumerate(headings) if heading)):
        for pattern in NUMBERED:
            found = [match for line in lines[start:] if (match := pattern.fullmatch(line))]
            entries: Entries = [(int(each["number"]), _unquoted(each["name"])) for each in found]
            distinct = len({name for _, name in entries}) == len(entries)
            # Otherwise the numbers are part of the names, as in "30 km/h" or "grade 1".
            if len(found) == len(lines) - start and distinct and _counts(entries):
                return entries
    return [(None, line) for line in lines]


def _counts(entries: Entries) -> bool:
    numbers = sorted(-1 if number is None else number for number, _ in entries)
    return numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))


def _unquoted(text: str) -> str:
    found = re.fullmatch(r"""(["'])((?:(?!\1).|\1\1)*)\1""", text := text.strip())
    return found[2].replace(found[1] * 2, found[1]).strip() if found else text
