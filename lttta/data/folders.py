"""The user's own images: a folder, a manifest or a video, and corruptions made of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from lttta.core.source import Source
from lttta.data.catalog import CLEAN, Catalog
from lttta.data.classes import Classes, ClassMapping, Match
from lttta.data.corruptions import CORRUPTIONS, CorruptedPool
from lttta.data.depth import Scale
from lttta.data.geometry import Geometry
from lttta.data.images import Unreadable
from lttta.data.listing import Layout, Listing, label_folders, list_images
from lttta.data.manifest import Manifest
from lttta.data.pools import FilePool, Names, Pool, writable
from lttta.data.survey import count_sizes, survey_scale
from lttta.data.video import Frames, VideoPool, is_video
from lttta.errors import InputError, suggest

ALL = "all"  # The one domain of data that names none.
LARGEST_OWN_SIDE = 1024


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
        bit_depth: int | None,
        ignore_index: int | None,
    ) -> None:
        for name in corruptions:
            if name not in (choices := [*CORRUPTIONS, CLEAN]):
                raise InputError(f"There is no corruption {name!r}. {suggest(name, choices)}")
        if not root.exists():
            raise InputError(
                f"{root} does not exist. Point --data.root at a folder, a manifest or a video."
            )
        self.title, self.kind = str(root), "generated" if corruptions else "folder"
        self.graded = bool(corruptions)
        self._source, self._labelled, self._resize = source, labelled, resize
        self._clean_root, self._class_mapping = clean_root, class_mapping
        self._bit_depth, self._ignore_index = bit_depth, ignore_index
        self._scale: Scale | None = None
        self._pools: Mapping[str, Pool]
        if is_video(root):
            self._pools = self._from_video(root)
        elif root.is_file():
            self._pools = self._from_manifest(root)
        else:
            self._pools = self._from_tree(root, layout)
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
        listing = self._list(self._clean_root)
        return self._clean(listing) if self._labelled else self._pool(listing.root, listing.names)

    def _clean(self, listing: Listing) -> Pool:
        _, labels, _ = label_folders(listing, self._classes, "class")
        return self._pool(listing.root, listing.names, labels)

    def _from_tree(self, root: Path, layout: Layout | None) -> Mapping[str, Pool]:
        listing = self._list(root)
        names = listing.names
        self._source.offer_classes(lambda: _folder_names(names, layout))
        self._survey(root, names)
        if listing.ignored:
            self.notes = [*self.notes, f"Ignored files that are not images: {listing.ignored:,}"]
        if listing.broken:
            self.notes = [*self.notes, f"Links that lead nowhere: {', '.join(listing.broken[:5])}"]
        if listing.links:
            self.links = len(listing.links)
            ignored = f"{self.links:,}, such as {listing.links[0]}"
            self.notes = [*self.notes, f"Ignored links to what is listed anyway: {ignored}"]
        if not self._labelled:
            return {ALL: self._pool(root, names)}
        return self._label(listing, layout)

    def _list(self, root: Path) -> Listing:
        return list_images(root)

    def _label(self, listing: Listing, layout: Layout | None) -> Mapping[str, Pool]:
        root, names = listing.root, listing.names
        layout, labels, match = label_folders(listing, self._classes, layout)
        self._note_classes(labels, match)
        domains = (ALL if layout == "class" else name.partition("/")[0] for name in names)
        return self._split(root, names, labels, domains)

    def _from_video(self, path: Path) -> dict[str, Pool]:
        if self._labelled:
            raise InputError(f"{path} is a video, and has no labels. Use `lttta predict`.")
        frames = Frames(path)
        for row in range(len(frames.stamps)):
            with suppress(Unreadable):
                self._fit_model(Counter([frames.image(row).size[::-1]]))
                return {ALL: VideoPool(frames, self.geometry)}
        raise InputError(f"None of the frames of {path} can be decoded. Convert it to H.264.")

    def _from_manifest(self, path: Path) -> Mapping[str, Pool]:
        entries = list(Manifest(path).entries(self._labelled))
        names = Names(entry.path for entry in entries)
        self._source.offer_classes(lambda: sorted({entry.label for entry in entries} - {""}))
        self._survey(path.parent, names)
        labels = np.full(len(names), -1)
        if self._labelled:
            found = dict.fromkeys(entry.label for entry in entries)
            match = self._classes.match(found, folders=False)
            labels = np.array([match.index[entry.label] for entry in entries], np.int64)
            self._note_classes(labels, match)
        return self._split(path.parent, names, labels, (entry.domain or ALL for entry in entries))

    def _split(
        self, root: Path, names: Names, labels: np.ndarray, domains: Iterable[str]
    ) -> dict[str, FilePool]:
        members = defaultdict(list)
        for row, domain in enumerate(domains):
            members[writable(domain)].append(row)
        return {
            domain: self._pool(root, Names(names[row] for row in rows), labels[rows])
            for domain, rows in members.items()
        }

    def _pool(self, root: Path, names: Names, labels: np.ndarray | None = None) -> FilePool:
        labels = np.full(len(names), -1) if labels is None else labels
        return FilePool(root, names, labels, self.geometry, scale=self._scale)

    def _note_classes(self, labels: np.ndarray, match: Match) -> None:
        self.readings = match.readings
        called = {index: writable(name) for name, index in match.index.items()}
        self.label_names = [called.get(index, str(index)) for index in range(self._classes.count)]
        share = f"{len(np.unique(labels)):,} of the model's {self._classes.count:,}"
        self.notes = [*self.notes, f"Classes: {share}, matched {match.rule}"]

    def _survey(self, root: Path, names: Names) -> None:
        sizes = count_sizes(root, names)
        self._scale = survey_scale(root, names, self._bit_depth)
        self._fit_model(sizes)

    def _fit_model(self, sizes: Counter[tuple[int, int]]) -> None:
        height, width = sizes.most_common(1)[0][0]
        self.all_square = all(high == wide for high, wide in sizes)
        self.geometry = self._geometry(height, width)
        self.all_square = self.all_square and len(set(self.geometry.size)) == 1
        count = self._source.count_classes(self.geometry.size)
        self._classes = Classes(self._source, count, self._class_mapping)

    def _geometry(self, height: int, width: int) -> Geometry:
        if self._source.input_size is not None:
            return Geometry.of(self._source, self._resize)
        if height * width > LARGEST_OWN_SIDE**2:
            raise InputError(
                f"{self._source.name} has no input size, and images of {height}x{width} are too "
                f"large to take as they are (the limit is {LARGEST_OWN_SIDE}x{LARGEST_OWN_SIDE}). "
                "Give the size that it was trained on with --model.input_size."
            )
        self.notes = [
            "That is the images' own size. If the model was trained on another, give it with "
            "--model.input_size."
        ]
        return Geometry((height, width), 1.0, self._source.interpolation, False, self._source.crop)


def _folder_names(names: Names, layout: Layout | None) -> list[str]:
    """Unless the layout says otherwise, the folders that hold the images are their classes."""
    depth = -2 if layout is None else layout.count("/")
    return sorted(
        {writable(name.split("/")[depth]) for name in names if name.count("/") > max(depth, 0)}
    )
