"""Images with tags, from a CSV file with one column a tag, or a list in one column."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from lttta.data.classes import Classes, normal
from lttta.data.folders import ALL, Folder
from lttta.data.listing import Layout, Listing
from lttta.data.manifest import LABELS, Manifest, label_columns, whole
from lttta.data.pools import FilePool, Names, Pool, writable
from lttta.data.tables import Table, heading
from lttta.errors import InputError

# -1 is unknown, and is not scored.
MARKS = {"-1": -1, "-1.0": -1, "?": -1} | {
    word: mark
    for mark, words in enumerate((("", "0", "false", "no", "n"), ("1", "true", "yes", "y", "x")))
    for word in words
}
LISTS = {*(name for kind in LABELS for name in kind), "tags", "tag", "findinglabels", "classes"}
MOST_SHOWN = 20
NO_TAGS = {"", "none", "no finding", "nan"}


class TagPool(FilePool):
    """Its `labels` number the sets of tags, so that an order can sort by them."""

    def __init__(self, images: FilePool, tags: np.ndarray) -> None:
        vars(self).update(vars(images))
        self.tags, self.labels = tags, np.unique(tags, return_inverse=True, axis=0)[1].ravel()

    def targets(self, rows: list[int]) -> np.ndarray:
        return self.tags[rows]

    def identify(self, rows: np.ndarray) -> Iterator[bytes]:
        yield from super().identify(rows)
        yield self.tags[rows].tobytes()


class TagFolder(Folder):
    def _label(self, listing: Listing, layout: Layout | None) -> Mapping[str, Pool]:
        raise InputError(
            f"Folders cannot give an image several tags. Point --data.root at a CSV file of paths "
            f"and tags, not at {listing.root}."
        )

    def _clean(self, listing: Listing) -> Pool:
        raise InputError("--data.clean_root holds no tags. List its images in the CSV file.")

    def _from_manifest(self, path: Path) -> Mapping[str, Pool]:
        if not self._labelled:
            return super()._from_manifest(path)
        manifest = Manifest(path)
        entries = list(manifest.entries(labelled=False))
        self._survey(path.parent, Names(entry.path for entry in entries))
        tags, self.label_names = _read_tags(path, manifest.table, self._classes)
        counts = zip(self.label_names, tags.T, strict=True)
        shown = [
            f"{name} {(m == 1).sum():,}" if m.max() >= 0 else f"{name} (no labels)"
            for name, m in counts
        ]
        more = ", ..." * (len(shown) > MOST_SHOWN)
        self.notes = [
            *self.notes,
            f"Tags, in the model's order: {', '.join(shown[:MOST_SHOWN])}{more}",
        ]
        members = defaultdict(list)
        for row, entry in enumerate(entries):
            members[writable(entry.domain or ALL)].append(row)
        return {
            domain: TagPool(
                self._pool(path.parent, Names(entries[r].path for r in rows)), tags[rows]
            )
            for domain, rows in members.items()
        }


def _read_tags(path: Path, table: Table, classes: Classes) -> tuple[np.ndarray, list[str]]:
    """Each image's marks, and each tag's name."""
    titles = table.header or [""] * len(table.rows[0][1])
    cells = {
        column: [row[column] if column < len(row) else "" for _, row in table.rows]
        for column in label_columns(table, even_empty=True)
    }
    marked = [c for c in cells if all(whole(cell).casefold() in MARKS for cell in cells[c])]
    listing = [c for c in cells if heading(titles[c]) in LISTS] or [*cells][: len(cells) == 1]
    known = {normal(name) for name in classes.source.class_names or ()}
    if known:  # Then any other columns are passed over, and the model's must all be sound.
        absent = known - {normal(titles[column]) for column in cells}
        for title in (titles[column] for column in marked if normal(titles[column]) not in known):
            if near := get_close_matches(normal(title), absent, 1, 0.8):
                raise InputError(
                    f"{path} has a column {title!r}, but none for the tag {near[0]!r}. Rename it."
                )
        marked = [column for column in cells if normal(titles[column]) in known]
    tags = np.full((len(table.rows), classes.count), -1, np.int8)
    if marked and (known or len(marked) == classes.count):
        by_name = classes.match([titles[column] for column in marked]).index if known else {}
        index = {titles[c] or str(i): by_name.get(titles[c], i) for i, c in enumerate(marked)}
        for column, tag in zip(marked, index.values(), strict=True):
            tags[:, tag] = [
                _mark(path, line, cell)
                for (line, _), cell in zip(table.rows, cells[column], strict=True)
            ]
    elif len(listing) == 1 and (vectors := _vectors(cells[listing[0]])):
        if len(vectors[0]) != classes.count:
            raise InputError(
                f"{path} has {len(vectors[0])} marks an image, and the model {classes.count} tags. "
                "Give one for each."
            )
        tags[:], index = vectors, {}
    elif len(listing) == 1:
        lists = _split(cells[listing[0]], classes, known)
        index = classes.match(dict.fromkeys(tag for each in lists for tag in each), (), False).index
        tags[:] = 0
        for row, each in enumerate(lists):
            tags[row, [index[tag] for tag in each]] = 1
    else:
        raise InputError(
            f"{path} has {len(marked)} columns of 0 and 1 that could be tags, and the model has "
            f"{classes.count}. Name its tags with --model.classes, as the columns are headed, or "
            "list each image's in one column headed `tags`."
        )
    called = {tag: name for name, tag in index.items()}
    names = (called.get(tag, str(tag)) for tag in range(classes.count))
    return tags, list(classes.source.class_names or names)


def _mark(path: Path, line: int, cell: str) -> int:
    if (mark := MARKS.get(whole(cell).casefold())) is None:
        raise InputError(f"{path}, line {line}: {cell!r} is no mark for a tag. Write 0 or 1.")
    return mark


def _vectors(cells: list[str]) -> list[list[int]] | None:
    """If each cell holds a 0 or a 1 for every tag, as in [1, 0, 1]."""
    rows = [re.split(r"[\s,;|]+", cell.strip("[]() ")) for cell in cells]
    marks = [
        [{"0": 0, "1": 1}.get(each.removesuffix(".0").rstrip("."), 2) for each in row]
        for row in rows
    ]
    return marks if all(len(row) == len(marks[0]) > 1 and max(row) < 2 for row in marks) else None


def _split(cells: list[str], classes: Classes, known: set[str]) -> list[list[str]]:
    """Spaces part the tags only if nothing else does, and the cells are not names as they stand."""
    cells = ["" if normal(cell) in NO_TAGS - known else cell.strip("[](){}") for cell in cells]
    distinct = {normal(cell) for cell in cells} - {""}
    names = distinct <= known if known else len(distinct) == classes.count
    parted = any(re.search("[|;,]", cell) for cell in cells)
    pattern = (
        "[|;,]"
        if parted or names and not "".join(distinct).replace(" ", "").isdecimal()
        else r"\s+"
    )
    return [
        [whole(tag) for each in re.split(pattern, cell) if (tag := each.strip(" '\""))]
        for cell in cells
    ]
