"""The user's own images: a folder, labelled or not, or a manifest, and corruptions made of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from lttta.core.source import Source
from lttta.data.catalog import CLEAN, Catalog
from lttta.data.classes import Classes, ClassMapping
from lttta.data.corruptions import CORRUPTIONS, CorruptedPool
from lttta.data.images import Geometry, Unreadable, read_size
from lttta.data.listing import Layout, label_folders, list_images
from lttta.data.manifest import read_manifest
from lttta.data.pools import FilePool, Names, Pool, writable
from lttta.errors import InputError, suggest

ALL = "all"  # The one domain of data that names none.
LARGEST_OWN_SIDE = 1024
SIZE_SAMPLE = 64


class Folder(Catalog):
    """Labels come from class/ or domain/class/ folders, or from a manifest."""

    def __init__(
        self,
        root: Path,
        clean_root: Path | None,
        source: Source,
        labelled: bool,
        corruptions: Sequence[str],
        resize: bool,
        layout: Layout | None,
        class_mapping: ClassMapping | None,
    ) -> None:
        for name in corruptions:
            if name not in (choices := [*CORRUPTIONS, CLEAN]):
                raise InputError(f"There is no corruption {name!r}. {suggest(name, choices)}")
        if not root.exists():
            raise InputError(
                f"{root} does not exist. Point --data.root at a folder of images or a CSV manifest."
            )
        self.title, self.kind = str(root), "generated" if corruptions else "folder"
        self.graded = bool(corruptions)
        self._source, self._labelled, self._resize = source, labelled, resize
        self._clean_root, self._class_mapping = clean_root, class_mapping
        self._pools = self._from_manifest(root) if root.is_file() else self._from_tree(root, layout)
        self.domains = corruptions or list(self._pools)
        if corruptions and len(self._pools) > 1:
            raise InputError(
                f"--data.corruptions needs one set of clean images, but {root} holds "
                f"{len(self._pools)} domains. Point --data.root at one of them."
            )

    def choices(self) -> list[str]:
        if self.graded:
            return [*CORRUPTIONS, CLEAN]
        return super().choices() if len(self._pools) == 1 or self._clean_root else [*self.domains]

    def pool(self, domain: str, severity: int | None) -> Pool:
        own = next(iter(self._pools.values()))
        if severity:
            return CorruptedPool(own, domain, severity)
        if domain in self._pools:
            return self._pools[domain]
        if self._clean_root is None:
            return own
        listing = list_images(self._clean_root)
        labels = np.full(len(listing.names), -1)
        if self._labelled:
            _, labels, _ = label_folders(listing, self._classes, "class")
        return FilePool(listing.root, listing.names, labels, self.geometry)

    def _from_tree(self, root: Path, layout: Layout | None) -> dict[str, FilePool]:
        listing = list_images(root)
        names = listing.names
        self._fit_model(root, names)
        if listing.ignored:
            self.notes = [f"Ignored files that are not images: {listing.ignored:,}"]
        if not self._labelled:
            return {ALL: FilePool(root, names, np.full(len(names), -1), self.geometry)}
        layout, labels, rule = label_folders(listing, self._classes, layout)
        self._note_classes(labels, rule)
        domains = (ALL if layout == "class" else name.partition("/")[0] for name in names)
        return self._split(root, names, labels, domains)

    def _from_manifest(self, path: Path) -> dict[str, FilePool]:
        entries = list(read_manifest(path, self._labelled))
        names = Names(entry.path for entry in entries)
        self._fit_model(path.parent, names)
        labels = np.full(len(names), -1)
        if self._labelled:
            found = dict.fromkeys(entry.label for entry in entries)
            index, rule = self._classes.match(found, folders=False)
            labels = np.array([index[entry.label] for entry in entries], np.int64)
            self._note_classes(labels, rule)
        return self._split(path.parent, names, labels, (entry.domain or ALL for entry in entries))

    def _split(
        self, root: Path, names: Names, labels: np.ndarray, domains: Iterable[str]
    ) -> dict[str, FilePool]:
        members = defaultdict(list)
        for row, domain in enumerate(domains):
            members[writable(domain)].append(row)
        return {
            domain: FilePool(root, Names(names[row] for row in rows), labels[rows], self.geometry)
            for domain, rows in members.items()
        }

    def _note_classes(self, labels: np.ndarray, rule: str) -> None:
        share = f"{len(np.unique(labels)):,} of the model's {self._classes.count:,}"
        self.notes = [*self.notes, f"Classes: {share}, matched {rule}"]

    def _fit_model(self, root: Path, names: Names) -> None:
        height, width = _commonest_size(root, names)
        if self._source.input_size is not None:
            self.geometry = Geometry.of(self._source, self._resize)
        elif height * width > LARGEST_OWN_SIDE**2:
            raise InputError(
                f"{self._source.name} has no input size, and images of {height}x{width} are too "
                f"large to take as they are (the limit is {LARGEST_OWN_SIDE}x{LARGEST_OWN_SIDE}). "
                "Give the size that it was trained on with --model.input_size."
            )
        else:
            self.geometry = Geometry((height, width), interpolation=self._source.interpolation)
        count = self._source.count_classes(self.geometry.size)
        self._classes = Classes(self._source, count, self._class_mapping)


def _commonest_size(root: Path, names: Names) -> tuple[int, int]:
    """Among an even sample of the files, or else of the first file that can be read."""
    sample = range(0, len(names), -(-len(names) // SIZE_SAMPLE))
    sizes: Counter[tuple[int, int]] = Counter()
    for tried, row in enumerate(chain(sample, range(len(names)))):
        if sizes and tried >= len(sample):
            break
        try:
            sizes[read_size(root / names[row])] += 1
        except Unreadable as error:
            reason = f"{names[row]}: {error}"
    if not sizes:
        raise InputError(
            f"None of the {len(names):,} images in {root} can be read ({reason}). Convert them to "
            "JPEG or PNG."
        )
    return sizes.most_common(1)[0][0]
