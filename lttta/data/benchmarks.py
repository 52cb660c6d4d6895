"""CIFAR-10-C, CIFAR-100-C, ImageNet-C and ImageNet-3DCC in their official layouts, and digits."""

from collections import Counter
from pathlib import Path

import numpy as np

from lttta.core.source import Source
from lttta.data import digits
from lttta.data.catalog import Catalog, fixed_shuffle
from lttta.data.classes import Classes
from lttta.data.geometry import Geometry
from lttta.data.imagenet import PUBLISHED_LIST, imagenet_classes, imagenet_wnids
from lttta.data.images import Unreadable, read_size
from lttta.data.listing import label_folders, list_images
from lttta.data.orders import (
    CIFAR10_CLASSES,
    CORRUPTIONS,
    CORRUPTIONS_3D,
    EXTRA_CORRUPTIONS,
    FOLDERS,
)
from lttta.data.pools import ArrayPool, FilePool, Names, Pool
from lttta.data.sorting import natural_key
from lttta.errors import InputError
from lttta.files import read_text


class Digits(Catalog):
    title = "Handwritten digits"
    kind = "generated"
    domains = digits.DOMAINS

    def __init__(self, source: Source) -> None:
        source.offer_classes(lambda: "0123456789")
        self.geometry = _fit_model(source, self.title, Geometry((digits.SIDE, digits.SIDE)), 10)

    def pool(self, domain: str, severity: int | None) -> Pool:
        images, labels = digits.stream_set(domain, severity or 0)
        return ArrayPool(domain, images.permute(0, 2, 3, 1).numpy(), labels.numpy(), self.geometry)


class _Stored(Catalog):
    """A benchmark on disk, in `root` or in the folder of its name there."""

    def __init__(self, name: str, root: Path, clean_root: Path | None) -> None:
        self.name, self.title, self.kind = name, FOLDERS[name][0], "official"
        self.clean_root = clean_root
        self.folder = next((root / f for f in FOLDERS[name] if (root / f).is_dir()), root)
        others = [f for other in FOLDERS if other != name for f in FOLDERS[other]]
        if not self.folder.is_dir() or self.folder.resolve().name in others:
            raise self.missing(f"{self.title} is not in {root}")
        self.note_stand_in(self.folder)

    def choices(self) -> list[str]:
        return [*super().choices(), *(EXTRA_CORRUPTIONS if self.domains is CORRUPTIONS else ())]

    def missing(self, cause: str) -> InputError:
        return InputError(
            f"{cause}. Point --data.root at the folder that holds {self.title}/, wholly extracted, "
            f"or fetch it with `lttta download {self.name}`."
        )

    def clean_folder(self) -> Path:
        if self.clean_root is None or not self.clean_root.is_dir():
            cause = "has no clean images" if self.clean_root is None else "needs clean images"
            absent = f", and {self.clean_root} is not a folder" if self.clean_root else ""
            raise InputError(
                f"{self.title} {cause}{absent}. Point --data.clean_root at the original test "
                "images, in one folder per class."
            )
        self.note_stand_in(self.clean_root)
        return self.clean_root


class Cifar(_Stored):
    """One .npy file per domain, with the five severities stacked."""

    domains = CORRUPTIONS

    def __init__(self, name: str, root: Path, clean_root: Path | None, source: Source) -> None:
        super().__init__(name, root, clean_root)
        source.offer_classes(lambda: CIFAR10_CLASSES if name == "cifar10c" else ())
        self.classes = Classes(source, 10 if name == "cifar10c" else 100)
        labels = self._map("labels.npy")
        count = self.classes.count
        if labels.ndim != 1 or labels.dtype.kind not in "iu" or not len(labels) or len(labels) % 5:
            raise self.missing(
                f"{self.folder / 'labels.npy'} does not hold five severities' labels"
            )
        self.labels = np.array(labels, np.int64)
        official = len(labels) == 50_000
        if not 0 <= labels.min() <= labels.max() < count or official and labels.max() < count - 1:
            raise self.missing(
                f"{self.folder / 'labels.npy'} holds labels {labels.min()} to {labels.max()}, but "
                f"{self.title} has {count} classes"
            )
        if not official:
            self.kind = "stand-in"
        self.geometry = _fit_model(source, self.title, Geometry((32, 32)), count)

    def pool(self, domain: str, severity: int | None) -> Pool:
        if not severity:
            return self._clean()
        array = self._map(f"{domain}.npy")
        shape = (len(self.labels), 32, 32, 3)
        if array.shape != shape or array.dtype != np.uint8 or not array.flags.c_contiguous:
            raise self.missing(
                f"{self.folder / domain}.npy holds {array.dtype} {array.shape}, but labels.npy "
                f"calls for uint8 {shape} in C order"
            )
        labels = self.labels.reshape(5, -1)[severity - 1]
        first = (severity - 1) * len(labels)
        return ArrayPool(f"{domain}.npy", array, labels, self.geometry, first)

    def _map(self, name: str) -> np.ndarray:
        path = self.folder / name
        try:
            return np.lib.format.open_memmap(path, mode="r")
        except FileNotFoundError:
            raise self.missing(f"{self.title}'s {name} is not in {self.folder}") from None
        except (OSError, ValueError, EOFError) as error:
            raise self.missing(f"{path} is cut short or damaged ({error})") from error

    def _clean(self) -> Pool:
        """In the benchmark's own order if the file names number its rows, else shuffled once."""
        listing = list_images(self.clean_folder())
        _, labels, _ = label_folders(listing, self.classes, "class")
        names = listing.names
        order = np.array(sorted(range(len(names)), key=lambda i: natural_key(Path(names[i]).name)))
        shared = min(len(names), len(self.labels) // 5)
        if not np.array_equal(labels[order][:shared], self.labels[:shared]):
            order = fixed_shuffle(len(names))
        return FilePool(listing.root, Names(names[i] for i in order), labels[order], self.geometry)


class ImageNet(_Stored):
    """domain/severity/wnid/name.JPEG. A list decides which images, and their order."""

    def __init__(
        self,
        name: str,
        root: Path,
        clean_root: Path | None,
        source: Source,
        image_list: Path | None,
        resize: bool,
    ) -> None:
        super().__init__(name, root, clean_root)
        self.domains = CORRUPTIONS if name == "imagenetc" else CORRUPTIONS_3D
        published = _read_list(PUBLISHED_LIST)
        names = _read_list(image_list) if image_list else published
        self.published_list = names == published
        self.names = Names(names)
        rank = imagenet_wnids()
        self.labels = np.array([rank[name.partition("/")[0]] for name in names], np.int64)
        source.offer_classes(lambda: imagenet_classes()[0])
        stored = Geometry((224, 224), 224 / 256, always=resize)
        self.geometry = _fit_model(source, self.title, stored, 1000, resize)

    def pool(self, domain: str, severity: int | None) -> Pool:
        if not severity:
            return FilePool(self.clean_folder(), self.names, self.labels, self.geometry)
        # The archives may have been extracted into noise/, blur/ and so on.
        place = f"{domain}/{severity}"
        found = [*self.folder.glob(place)] or [
            path
            for path in sorted(self.folder.glob(f"*/{place}"))
            if not path.parts[-3].startswith((".", "_", "ImageNet-"))
        ]
        if not found:
            raise self.missing(f"{self.title}'s {place}/ is not in {self.folder}")
        if len(found) > 1:
            raise InputError(
                f"Both {found[0]} and {found[1]} exist. Point --data.root at one copy."
            )
        self.note_stand_in(found[0].parents[1])
        if not self.published_list and not _has_official_size(found[0]):
            self.kind = "stand-in"
        prefix = f"{found[0].relative_to(self.folder).as_posix()}/"
        return FilePool(self.folder, self.names, self.labels, self.geometry, prefix)

    def check(self, pool: Pool, rows: np.ndarray) -> None:
        assert isinstance(pool, FilePool)
        if absent := [row for row in rows if not pool.size(row)]:
            own = self.folder / "image_list.txt"
            raise InputError(
                f"{len(absent):,} of {len(rows):,} listed images are missing or empty, such as "
                f"{pool.file(absent[0])}. Extract the archives again, or list the images that you "
                f"have with --data.image_list {own if own.exists() else 'FILE'}."
            )
        try:
            size = read_size(Path(pool.file(rows[0])))
        except Unreadable as error:
            raise self.missing(f"{pool.file(rows[0])} cannot be read ({error})") from error
        if self.name == "imagenetc" and pool.prefix and size != (224, 224):
            self.kind = "stand-in"


def _read_list(path: Path) -> list[str]:
    names = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        name = line.strip().strip('"').replace("\\", "/").removeprefix("./")
        if not name:
            continue
        wnid, _, file = name.partition("/")
        if wnid not in imagenet_wnids() or not file or "/" in file or "\0" in file:
            raise InputError(
                f"{path}, line {number}: {line[:80]!r} is not an ImageNet class and a file. Write "
                "one image a line, as in n01440764/ILSVRC2012_val_00000293.JPEG."
            )
        names.append(name)
    if not names:
        raise InputError(f"{path} lists no images. Write one wnid/name a line.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} lists {name} {count} times. List it once, or use --data.repeats.")
    return names


def _has_official_size(folder: Path) -> bool:
    """1,000 classes of 50 images, judged by the first and the last."""
    classes = sorted(folder.glob("n*"))
    return len(classes) == 1000 and all(len([*classes[i].glob("[!.]*")]) >= 50 for i in (0, -1))


def _fit_model(
    source: Source, title: str, stored: Geometry, classes: int, resize: bool = True
) -> Geometry:
    """The benchmark's own geometry, unless the model takes another size."""
    own = source.size not in (None, stored.size)
    geometry = Geometry.of(source, resize) if own else stored
    if (count := source.count_classes(geometry.size)) != classes:
        raise InputError(
            f"{source.name} has {count} classes, but {title} has {classes}. Choose a model trained "
            "for this benchmark with --model.source."
        )
    return geometry
