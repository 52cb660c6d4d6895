"""A pool is the images of one domain at one severity. It holds labels, and reads pixels lazily."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from lttta.data.depth import Scale
from lttta.data.geometry import Geometry
from lttta.data.images import Unreadable, read_image, read_size


def writable(name: str) -> str:
    """A file's name with escapes for bytes that are not UTF-8, which no results file could hold."""
    return os.fsencode(name).decode(errors="backslashreplace")


class Names:
    """Paths packed into one buffer: small, and not copied page by page into forked workers."""

    def __init__(self, names: Iterable[str]) -> None:
        packed = bytearray()
        for name in names:
            packed += os.fsencode(name) + b"\0"
        self._packed = packed
        self._ends = np.flatnonzero(np.frombuffer(packed, np.uint8) == 0)

    def __len__(self) -> int:
        return len(self._ends)

    def __getitem__(self, row: int) -> str:
        start = self._ends[row - 1] + 1 if row else 0
        return os.fsdecode(bytes(self._packed[start : self._ends[row]]))

    def __iter__(self) -> Iterator[str]:
        return (self[row] for row in range(len(self)))


class Pool(ABC):
    """Images by row.

    Attributes:
        labels: int64, one per row; -1 where there are none. Orders sort by them.
        decodes: Whether reading is slow enough to be worth worker processes.
    """

    labels: np.ndarray
    decodes: bool
    geometry: Geometry

    @abstractmethod
    def read(self, rows: list[int]) -> list[np.ndarray | Unreadable]:
        """Each row's pixels, uint8 (height, width, 3), or why there are none."""

    @abstractmethod
    def path(self, row: int) -> str:
        """What people call that image."""

    def targets(self, rows: list[int]) -> np.ndarray:
        """What predictions are scored against, unless there are masks."""
        return self.labels[rows]

    def mask(self, row: int) -> np.ndarray | None:
        """Each pixel's label. Raises `Unreadable`."""
        return None

    def own_size(self, row: int) -> tuple[int, int]:
        """The height and width of an image that has just been read, before it was fitted."""
        raise NotImplementedError

    def time(self, row: int) -> float | None:
        """Seconds from the start, for a video's frame."""
        return None

    @abstractmethod
    def identify(self, rows: np.ndarray) -> Iterator[bytes]:
        """Bytes that tell these images from others wherever they lie, without reading them all."""


class FilePool(Pool):
    """Image files at `root`/`prefix` + name."""

    decodes = True

    def __init__(
        self,
        root: Path,
        names: Names,
        labels: np.ndarray,
        geometry: Geometry,
        prefix: str = "",
        scale: Scale | None = None,
    ) -> None:
        self.root = root
        self.names = names
        self.labels = labels
        self.geometry = geometry
        self.prefix = prefix
        self.scale = scale

    def read(self, rows: list[int]) -> list[np.ndarray | Unreadable]:
        pixels: list[np.ndarray | Unreadable] = []
        for row in rows:
            try:
                image = read_image(Path(self.file(row)), self.scale)
                pixels.append(np.asarray(self.geometry(image)))
            except Unreadable as reason:
                pixels.append(Unreadable(str(reason)))  # Its traceback would keep the image alive.
        return pixels

    def own_size(self, row: int) -> tuple[int, int]:
        return read_size(Path(self.file(row)))

    def file(self, row: int) -> str:
        return os.path.join(self.root, self.prefix + self.names[row])

    def size(self, row: int) -> int:
        """In bytes; 0 for a missing file."""
        try:
            return os.stat(self.file(row)).st_size
        except OSError:
            return 0

    def path(self, row: int) -> str:
        return writable(self.prefix + self.names[row])

    def identify(self, rows: np.ndarray) -> Iterator[bytes]:
        return (b"%s\0%d\0" % (os.fsencode(self.names[row]), self.size(row)) for row in rows)


class ArrayPool(Pool):
    """Rows `first` onwards of a uint8 array (N, height, width, 3), in memory or in a .npy file."""

    def __init__(
        self, name: str, array: np.ndarray, labels: np.ndarray, geometry: Geometry, first: int = 0
    ) -> None:
        self.name = name
        self.labels = labels
        self.geometry = geometry
        self.first = first
        self.shape = array.shape[1:]
        self.decodes = self.shape[:2] != geometry.size
        # A file is read with plain reads: the pages of a memory map would stay resident.
        self._array = None if isinstance(array, np.memmap) else array
        if isinstance(array, np.memmap):
            self._file, self._offset = str(array.filename), array.offset

    def read(self, rows: list[int]) -> list[np.ndarray | Unreadable]:
        if not self.decodes:
            return list(self._stored(rows))
        return [np.asarray(self.geometry(Image.fromarray(one))) for one in self._stored(rows)]

    def _stored(self, rows: list[int]) -> np.ndarray:
        if self._array is not None:
            return self._array[np.add(rows, self.first)]
        pixels = np.empty((len(rows), *self.shape), np.uint8)
        with open(self._file, "rb", buffering=0) as file:
            for row, image in zip(rows, pixels, strict=True):
                file.seek(self._offset + (self.first + row) * image.size)
                if file.readinto(image.data) != image.size:
                    raise OSError(f"{self._file} was cut short during the run.")
        return pixels

    def path(self, row: int) -> str:
        return f"{self.name}[{self.first + row}]"

    def identify(self, rows: np.ndarray) -> Iterator[bytes]:
        yield rows.astype("<i8").tobytes()
        if self._array is None:  # Generated pixels may round otherwise on another machine.
            yield self._stored(rows[:: -(-len(rows) // 16)].tolist()).tobytes()
