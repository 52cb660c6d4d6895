"""A folder that keeps growing, as an endless stream of batches."""

import os
import sys
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lttta.data.batch import Batch
from lttta.data.images import Unreadable, read_size
from lttta.data.items import Item, collate, read_items
from lttta.data.listing import SUFFIXES, list_images, visible
from lttta.data.pools import FilePool, Names, writable
from lttta.data.sorting import natural_key
from lttta.errors import InputError
from lttta.files import as_text

# In seconds: between looks; for a file to stay the same; and before one is reported as unreadable.
POLL, SETTLE, PATIENCE = 0.1, 0.3, 5.0
# Some file systems keep a folder's time of change only to this many seconds.
COARSEST = 2.5


def await_first_image(root: Path) -> None:
    """It gives the stream's size and bit depth."""
    if not root.is_dir():
        raise InputError(f"--follow watches a folder, and {root} is none. Give one, or drop it.")
    said = False
    while True:
        with suppress(InputError):
            for name in list_images(root).names:
                with suppress(Unreadable):
                    read_size(root / name)
                    return
        if not said:
            print(f"Waiting for the first image in {writable(str(root))}", flush=True)
        said = True
        time.sleep(POLL)


@dataclass
class _File:
    """One that has no row yet. `failed` is set if it did not decode as it now is."""

    signature: tuple[int, int] | None = None
    since: float = 0
    failed: Item | None = None


@dataclass
class _Folder:
    """`known` holds a hash for each file that it still has, so memory follows the folder's size.

    `since` is when its `stamp` was first seen, or -1 once a listing is sure to be current.
    """

    known: np.ndarray
    stamp: int = 0
    since: float = 0
    children: tuple[str, ...] = ()


class Arrivals:
    """Each image once, as soon as it is whole. Between them come batches with no images.

    Args:
        like: The pool of the images that were there at first, whose fitting all others get.
        start: The index of the first batch.
        spared: A folder that is not watched: the run's own.
    """

    def __init__(self, like: FilePool, batch_size: int, start: int, spared: Path | None) -> None:
        self.like, self.batch_size, self.index = like, batch_size, start
        self.spared = spared and os.path.realpath(spared)
        self.folders: dict[str, _Folder] = {}
        self.waiting: dict[str, _File] = {}
        self.reported: set[str] = set()

    def recall(self, predicted: Iterable[str], skipped: Iterable[str]) -> None:
        """Take the paths in the tables of a run that goes on."""
        hashes: dict[str, array] = defaultdict(lambda: array("q"))
        for cell in predicted:
            hashes[os.path.dirname(cell)].append(hash(cell))
        self.folders = {key: _Folder(np.array(found)) for key, found in hashes.items()}
        self.reported = set(skipped)

    def __len__(self) -> int:
        # Without a length, Lightning would hold each batch back until the next has come.
        return sys.maxsize

    def __iter__(self) -> Iterator[Batch]:
        backlog = False
        while True:
            if not backlog:
                self._scan()
            batch = self._take()
            backlog = len(batch.paths) == self.batch_size
            if not (batch.paths or batch.skipped):
                time.sleep(POLL)
            yield batch

    def _scan(self) -> None:
        before, self.folders, seen, unseen = self.folders, {}, {self.spared}, [""]
        while unseen:
            prefix = unseen.pop()
            path, key = os.path.join(self.like.root, prefix), os.path.dirname(_cell(f"{prefix}_"))
            if (real := os.path.realpath(path)) in seen:
                continue
            seen.add(real)
            folder = self.folders[key] = before.get(key) or _Folder(np.empty(0, np.int64))
            with suppress(OSError):  # It may go at any moment.
                self._list(folder, path, prefix)
            unseen += reversed(folder.children)

    def _list(self, folder: _Folder, path: str, prefix: str) -> None:
        if (stamp := os.stat(path).st_mtime_ns) != folder.stamp:
            folder.stamp, folder.since = stamp, time.monotonic()
        elif folder.since < 0:
            return
        settled = time.monotonic() - folder.since > COARSEST
        with os.scandir(path) as listed:
            entries = [(each.name, each.is_dir()) for each in listed if visible(each.name)]
        names = [prefix + n for n, inner in entries if not inner and n.lower().endswith(SUFFIXES)]
        hashes = np.fromiter((hash(_cell(name)) for name in names), np.int64, len(names))
        new = (names[row] for row in np.flatnonzero(~np.isin(hashes, folder.known)))
        self.waiting.update((name, _File()) for name in sorted(new, key=natural_key))
        children = sorted((name for name, inner in entries if inner), key=natural_key)
        folder.known, folder.children = hashes, tuple(f"{prefix}{name}/" for name in children)
        folder.since = -1 if settled else folder.since

    def _take(self) -> Batch:
        items: list[Item] = []
        done = []
        for name, file in self.waiting.items():
            if len(items) == self.batch_size:
                break
            try:
                item = self._read(name, file)
            except OSError:  # It has gone.
                done.append(name)
                continue
            if item is not None:
                items.append(item)
                done.append(name)
            elif file.failed and time.time() - file.since > PATIENCE:
                if _cell(name) not in self.reported:  # It is still taken, should it be mended.
                    items.append(file.failed)
                self.reported.add(_cell(name))
        for name in done:
            del self.waiting[name]
            self.reported.discard(_cell(name))
        self.index += bool(items)
        return collate(items, self.like.geometry, self.index - 1)

    def _read(self, name: str, file: _File) -> Item | None:
        like, path = self.like, self.like.root / name
        stat = path.stat()
        if (signature := (stat.st_size, stat.st_mtime_ns)) != file.signature:
            written = max(stat.st_mtime, stat.st_ctime) if file.signature is None else time.time()
            file.signature, file.since, file.failed = signature, min(written, time.time()), None
        if file.failed or time.time() - file.since < SETTLE or not path.is_file():
            return None
        pool = FilePool(like.root, Names([name]), np.full(1, -1), like.geometry, scale=like.scale)
        (item,) = read_items(pool, [0])
        file.failed = item if isinstance(item.pixels, Unreadable) else None
        return None if file.failed else item


def _cell(name: str) -> str:
    """The path as the run's tables have it."""
    return as_text(writable(name))
