"""A label file's rows, as paths, labels and domains."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from lttta.data.classes import normal
from lttta.data.locating import Locator
from lttta.data.tables import IDS, PATHS, Table, heading, read_table
from lttta.errors import InputError

# Each kind of heading counts only where there is none of an earlier kind.
LABELS = (
    ("label",),
    ("class",),
    ("labels", "labelname", "classname", "category", "target", "y"),
    ("labelid", "classid", "classindex", "categoryid"),
)
NO_LABELS = {*PATHS, *IDS, "domain", "", "unnamed0", "index", "split", "fold", "width", "height"}


class Entry(NamedTuple):
    path: str
    label: str
    domain: str


class Manifest:
    def __init__(self, path: Path) -> None:
        self.path, self.locator = path, Locator(path)
        self.table = read_table(path, self.locator)

    def entries(self, labelled: bool) -> Iterator[Entry]:
        """Paths come out relative to the manifest's folder, or absolute, and must exist."""
        path, table, find = self.path, self.table, self.locator.find
        column = _column(path, table, "path", ("path",), PATHS)
        readers = {"path": _cell(table.path_column if column is None else column)}
        if labelled:
            readers["label"] = _label_reader(path, table)
        if (column := _column(path, table, "domain", ("domain",))) is not None:
            readers["domain"] = _cell(column)
        base = self.locator.base_of([n for _, row in table.rows if (n := readers["path"](row))])
        domains: dict[str, str] = {}  # "Night" and "night" are one, under the first spelling.
        for line, row in table.rows:
            values, where = (
                {name: read(row) for name, read in readers.items()},
                f"{path}, line {line}",
            )
            if blank := [name for name, value in values.items() if not value]:
                raise InputError(f"{where} has no {blank[0]}. Fill it in, or remove the row.")
            name, domain = values["path"], values.get("domain", "")
            if (file := find(name, base) or find(whole(name), base)) is None:
                raise InputError(
                    f"{where}: there is no file {name[:200]!r}. Correct or remove the row. Paths "
                    f"are relative to {(path.parent / base).resolve()}."
                )
            domain = domains.setdefault(normal(domain), unicodedata.normalize("NFC", domain))
            yield Entry(file, whole(values.get("label", "")), domain)


def _cell(column: int) -> Callable[[list[str]], str]:
    return lambda row: row[column] if column < len(row) else ""


def _column(path: Path, table: Table, name: str, *kinds: tuple[str, ...]) -> int | None:
    for kind in kinds:
        found = [i for i, cell in enumerate(table.header) if heading(cell) in kind]
        if len(found) > 1:
            raise InputError(f"{path} has {len(found)} {name} columns. Call just one {name!r}.")
        if found:
            return found[0]
    return None


def _label_reader(path: Path, table: Table) -> Callable[[list[str]], str]:
    if (column := _column(path, table, "label", *LABELS)) is not None:
        return _cell(column)
    others = label_columns(table)
    if len(others) == 1:
        return _cell(others[0])
    if not others and not table.header and "/" in table.rows[0][1][0]:  # As in CLASS/001.jpg.
        return lambda row: Path(row[0]).parent.name
    marks = [[whole(_cell(column)(row)) for column in others] for _, row in table.rows]
    if table.header and all(sorted(each) == ["0"] * (len(each) - 1) + ["1"] for each in marks):
        return lambda row: next(table.header[i] for i in others if whole(row[i]) == "1")
    remedy = "Head the right one `label`" if others else "Add one, or use `lttta predict`"
    raise InputError(f"{path} has no label column{' that stands out' * bool(others)}. {remedy}.")


def label_columns(table: Table, even_empty: bool = False) -> list[int]:
    """Those that are not known to hold something else."""
    headings = [heading(cell) for cell in table.header] or ["?"] * len(table.rows[0][1])
    columns = [i for i, each in enumerate(headings) if each not in NO_LABELS]
    filled = [i for i in columns if even_empty or any(_cell(i)(row) for _, row in table.rows)]
    return [column for column in filled if column != table.path_column]


def whole(label: str) -> str:
    """Spreadsheets, pandas and NumPy write the index 3 as 3.0, 3,00 or 3.0e+00."""
    if re.fullmatch(r"\d{1,9}([.,]0{1,2}|(\.\d+)?[eE]\+0?\d)", label):
        number = float(label.replace(",", "."))
        return str(int(number)) if number.is_integer() else label
    return label
