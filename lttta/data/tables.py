"""The cells of a label file: a CSV file as spreadsheets save it, or a list with no header."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lttta.data.listing import SUFFIXES
from lttta.data.locating import Locator
from lttta.errors import InputError
from lttta.files import read_text

# Headings of the images' column. The second kind counts only where there is none of the first.
PATHS = ("path", "file", "filename", "filepath", "image", "imagepath")
IDS = (
    *("imagename", "imagefile", "imgpath", "imgname", "img", "fname", "imageindex"),
    *("imageid", "imgid", "idcode", "id", "name"),
)
MOST_LINES_ABOVE_HEADER = 20
# The name ends at an image's suffix, or else at the first space.
SPACED = re.compile(rf"(?i)(.+?(?:{'|'.join(map(re.escape, SUFFIXES))})|\S+)(?:\s+(.*))?")


class Table(NamedTuple):
    """`rows` holds each row's line number and cells. A file with no header has an empty one."""

    header: list[str]
    path_column: int
    rows: list[tuple[int, list[str]]]


def read_table(path: Path, locator: Locator) -> Table:
    lines = io.StringIO(read_text(path), newline=None).readlines()
    top = [line[:10_000].replace("\0", "") for line in lines[:MOST_LINES_ABOVE_HEADER]]
    found = _by_heading(top, PATHS) or _by_heading(top, IDS) or _by_content(top, locator)
    if found is None:
        raise InputError(
            f"{path} is neither a folder, a video, nor a manifest with a path column. Give a "
            "folder of images, or a CSV file that starts with the line: path,label,domain"
        )
    delimiter, first, header, column = found
    try:
        rows = [
            (first + number, cells)
            for number, cells in _rows(lines[first:], delimiter)
            if any(cells) and cells != header and not re.match(r"#\s|```", cells[0])
        ]
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV ({error}). Check its quotes.") from error
    if not rows:
        raise InputError(f"{path} lists no images. Add one row for each, under the header.")
    for line, cells in rows:
        if any(cells[len(header or rows[0][1]) :]):
            raise InputError(
                f"{path}, line {line} has more cells than the {'header' if header else 'first'}. "
                f"Put quotes around a cell that holds {delimiter!r}."
            )
    return Table(header, column, rows)


def heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


# The delimiter, the first line of the rows, the header, and the column of the paths.
Start = tuple[str, int, list[str], int]


def _by_heading(top: list[str], wanted: tuple[str, ...]) -> Start | None:
    for above, line in enumerate(top):
        for delimiter in ",;\t| ":
            cells = line.split() if delimiter == " " else _cells(line, delimiter)
            headings = [heading(cell) for cell in cells]
            spaced = len(cells) == 2 and headings[1] in ("label", "class") or delimiter != " "
            for name in (name for name in wanted if name in headings and spaced):
                return delimiter, above + 1, cells, headings.index(name)
    return None


def _by_content(top: list[str], locator: Locator) -> Start | None:
    """The first row that names a file, under a header if the line before it could be one."""
    for number, line in enumerate(top):
        for delimiter in (each for each in ",;\t| " if each in line.strip() or each == " "):
            cells = _cells(line, delimiter)
            for column in (i for i, cell in enumerate(cells[:3]) if cell and locator.knows(cell)):
                earlier = [i for i in range(number) if len(_cells(top[i], delimiter)) == len(cells)]
                earlier = [i for i in earlier if top[i].strip() and not top[i].startswith("# ")]
                header = _cells(top[earlier[-1]], delimiter) if earlier else []
                if header and re.search(r"[\d./\\]", header[column]):  # A row whose file is gone.
                    return delimiter, earlier[0], [], column
                return delimiter, number, header, column
    return None


def _cells(line: str, delimiter: str) -> list[str]:
    return next(islice(_rows([line], delimiter), 1), (0, []))[1]


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == " ":
        for number, line in enumerate(lines, 1):
            found = SPACED.fullmatch(line.strip().replace('"', ""))
            yield number, [cell for cell in found.groups() if cell] if found else []
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    yield from ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
