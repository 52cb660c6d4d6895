"""A CSV file of path, label and domain, as people and spreadsheets save it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lttta.data.classes import normal
from lttta.errors import InputError
from lttta.files import read_text

COLUMNS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class"),
    "domain": ("domain",),
}
MOST_LINES_ABOVE_HEADER = 20


class Entry(NamedTuple):
    path: str
    label: str
    domain: str


def read_manifest(path: Path, labelled: bool) -> Iterator[Entry]:
    """Each row. Paths are relative to the manifest's folder, or absolute, and must exist."""
    text = read_text(path)
    delimiter, above, header = _find_header(path, text)
    columns = _columns(path, header, labelled)
    lines = islice(io.StringIO(text, newline=None), above + 1, None)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    count = 0
    domains: dict[str, str] = {}  # "Night" and "night" are one, under the first spelling.
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells == header:
                continue
            where = f"{path}, line {above + 1 + rows.line_num}"
            if any(cells[len(header) :]):
                raise InputError(
                    f"{where} has more cells than the header. Put quotes around a cell that holds "
                    f"{delimiter!r}."
                )
            values = {name: cells[i] if i < len(cells) else "" for name, i in columns.items()}
            if blank := [name for name, value in values.items() if not value]:
                raise InputError(f"{where} has no {blank[0]}. Fill it in, or remove the row.")
            label, domain = _whole(values.get("label", "")), values.get("domain", "")
            domain = domains.setdefault(normal(domain), unicodedata.normalize("NFC", domain))
            yield Entry(_locate(path.parent, values["path"], where), label, domain)
            count += 1
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Check its quotes.") from error
    if not count:
        raise InputError(f"{path} lists no images. Add one row for each, under the header.")


def _whole(label: str) -> str:
    """Spreadsheets, pandas and NumPy write the index 3 as 3.0, 3,00 or 3.0e+00."""
    if re.fullmatch(r"\d{1,9}([.,]0{1,2}|(\.\d+)?[eE]\+0?\d)", label):
        number = float(label.replace(",", "."))
        return str(int(number)) if number.is_integer() else label
    return label


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _find_header(path: Path, text: str) -> tuple[str, int, list[str]]:
    """The delimiter, the number of lines above the header, and its cells."""
    for above, line in enumerate(islice(io.StringIO(text, newline=None), MOST_LINES_ABOVE_HEADER)):
        for delimiter in ",;\t|":
            row = csv.reader([line[:10_000].replace("\0", "")], delimiter=delimiter)
            cells = [cell.strip() for cell in next(row, [])]
            if any(_heading(cell) in COLUMNS["path"] for cell in cells):
                return delimiter, above, cells
    raise InputError(
        f"{path} is neither a folder nor a CSV manifest with a path column. Give a folder of "
        "images, or a CSV file that starts with the line: path,label,domain"
    )


def _columns(path: Path, header: list[str], labelled: bool) -> dict[str, int]:
    headings = [_heading(cell) for cell in header]
    columns = {}
    for name, aliases in COLUMNS.items():
        if name == "label" and not labelled:
            continue
        accepted = (name,) if name in headings else aliases
        found = [i for i, heading in enumerate(headings) if heading in accepted]
        if len(found) > 1:
            raise InputError(f"{path} has {len(found)} {name} columns. Call just one {name!r}.")
        if found:
            columns[name] = found[0]
    if labelled and "label" not in columns:
        raise InputError(f"{path} has no label column. Add one, or use `lttta predict`.")
    return columns


def _locate(folder: Path, name: str, where: str) -> str:
    """The name as it is on disk, where slashes and accents may be stored otherwise."""
    slashed = name.replace("\\", "/")
    for spelling in (slashed, name, *(unicodedata.normalize(f, slashed) for f in ("NFC", "NFD"))):
        if os.path.isfile(os.path.join(folder, spelling)):
            return spelling.removeprefix("./")
    raise InputError(
        f"{where}: there is no file {name[:200]!r}. Correct or remove the row. Paths are relative "
        f"to {folder.resolve()}."
    )
