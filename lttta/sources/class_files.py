"""Files of class names, as data sets and training tools ship them."""

import ast
import csv
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from lttta.data.tables import heading
from lttta.errors import InputError
from lttta.files import read_text

Entries = list[tuple[int | None, str]]  # Each class's number, if it has one, and its name.
KEYS = ("id2label", "names", "classes", "class_names", "labels", "class_to_idx", "categories")
NAME_KEYS = ("name", "label", "class_name", "display_name")
NUMBER_HEADING = re.compile(r"(class|label|category)?(id|index|idx|number|no)|label|class")
NAME_HEADING = re.compile(r"\w*names?|description|(class|label)(e?s)?|category")
MOST_LINES_ABOVE_HEADER = 20
WNID = re.compile(r"(n\d{8})[\s,;:_|]+(.+)")
NUMBERED = (
    re.compile(r"\"?(?P<number>\d+)\"?(\.0)?\s*[\s,;:=|.)]\s*(?P<name>.+)"),
    re.compile(r"(?P<name>.+?)\s*[\s,;:=|]\s*(?P<number>\d+)(\.0)?"),
)


def read_classes(path: Path) -> tuple[list[str], list[str] | None]:
    """The names in the order of the logits, and the WordNet ids if each has one."""
    text = re.sub(r"(?m)^\s*(```\w*|// .*|# .*|sep=.)\s*$", "", read_text(path))
    lines = text.splitlines(keepends=True)
    structure = _structure(text, path)
    if structure is None:
        entries = _from_table(lines) or _from_lines(lines)
    else:
        entries = _from_structure(structure)
    if not entries or not all(name.strip() for _, name in entries):
        raise InputError(
            f"{path} names no classes, or leaves one without a name. Write one name a line."
        )
    if entries[0][0] is not None and not _counts(entries):
        raise InputError(f"The numbers in {path} skip or repeat. Number each class once, from 0.")
    return _with_wnids(entries)


def from_lines(lines: Sequence[str]) -> list[str]:
    return _with_wnids(_from_lines(lines))[0]


def _with_wnids(entries: Entries) -> tuple[list[str], list[str] | None]:
    names = [" ".join(name.split()) for _, name in sorted(entries, key=lambda each: each[0] or 0)]
    split = [found for name in names if (found := WNID.fullmatch(name))]
    if len(split) < len(names):
        return names, None
    return [_unquoted(found[2]) for found in split], [found[1] for found in split]


def _structure(text: str, path: Path) -> Any:
    """JSON, a Python literal or YAML. None for plain lines."""
    start = re.sub(r"^\w+\s*=\s*", "", text.strip())
    typed = path.suffix.lower() in (".json", ".yaml", ".yml")
    if not typed and not start.startswith(("[", "{")):
        return None
    with suppress(ValueError):
        return json.loads(start)
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(start)
    with suppress(yaml.YAMLError):  # The base loader leaves a class called "no" as text.
        return yaml.load(start, yaml.BaseLoader)
    if typed:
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
    parts = value if isinstance(value, list | tuple) else [value]
    return " ".join(str(part) for part in parts if part is not None)


def _from_table(lines: Sequence[str]) -> Entries:
    """A header with a column of names, and one of numbers. Nothing if there is none."""
    for top, delimiter in product(range(min(len(lines), MOST_LINES_ABOVE_HEADER)), ",;\t|"):
        with suppress(csv.Error):
            header, *rows = csv.reader(lines[top:], delimiter=delimiter, skipinitialspace=True)
            rows = [row for row in rows if "".join(row).strip() and row != header]
            columns = [
                (heading(title), [row[i].strip() if i < len(row) else "" for row in rows])
                for i, title in enumerate(header)
            ]
            counting = [c for c in columns if all(re.fullmatch(r"\d+([.,]0+)?", n) for n in c[1])]
            numbers = [cells for title, cells in counting if NUMBER_HEADING.fullmatch(title)]
            names = [c for c in columns if NAME_HEADING.fullmatch(c[0]) and c not in counting]
            if numbers and names:
                best = max(names, key=lambda column: "name" in column[0])[1]
                whole = (int(re.split("[.,]", number)[0]) for number in numbers[0])
                return list(zip(whole, best, strict=True))
    return []


def _from_lines(lines: Sequence[str]) -> Entries:
    lines = [text for line in lines if (text := _unquoted(line.strip().rstrip(",;\t ")))]
    if lines and re.fullmatch(r"(class|label|category)?names?|classes|labels", heading(lines[0])):
        lines = lines[1:]
    if len(lines) == 1:
        lines = [cell.strip() for cell in next(csv.reader(lines, skipinitialspace=True))]
    for pattern in NUMBERED:
        found = [match for line in lines if (match := pattern.fullmatch(line))]
        entries: Entries = [(int(each["number"]), _unquoted(each["name"])) for each in found]
        distinct = len({name for _, name in entries}) == len(lines)
        # Otherwise the numbers are part of the names, as in "30 km/h" or "grade 1".
        if distinct and _counts(entries):
            return entries
    return [(None, line) for line in lines]


def _counts(entries: Entries) -> bool:
    numbers = sorted(-1 if number is None else number for number, _ in entries)
    return numbers in (list(range(len(numbers))), list(range(1, len(numbers) + 1)))


def _unquoted(text: str) -> str:
    found = re.fullmatch(r"""(["'])((?:(?!\1).|\1\1)*)\1""", text := text.strip())
    return found[2].replace(found[1] * 2, found[1]).strip() if found else text
