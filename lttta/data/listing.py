"""Finding the images in a folder, and the labels and domains that its subfolders stand for."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from lttta.data.classes import Classes, Match
from lttta.data.images import Unreadable, read_size
from lttta.data.pools import Names
from lttta.data.sorting import natural_key
from lttta.errors import InputError

Layout = Literal["class", "domain/class"]
# A file with one of these endings is meant as an image, so it is reported if it cannot be read.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".heic", ".heif", ".jxl"),
)
SYSTEM_NAMES = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "thumbs.db"}


@dataclass
class Listing:
    """What a folder holds.

    Attributes:
        names: The images' paths under `root`, in natural order.
        empty: The folders that hold nothing.
        ignored: How many visible files are not images.
        links: Links that lead to a file or folder that is listed under another name.
        broken: Links that lead nowhere, and may stand for folders.
    """

    root: Path
    names: Names = field(default_factory=lambda: Names(()))
    empty: list[str] = field(default_factory=list)
    ignored: int = 0
    links: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)


def list_images(root: Path) -> Listing:
    """Every image under `root`, at any depth and once, but for hidden ones."""
    listing = Listing(root)
    try:
        listing.names = Names(_walk(listing, "", {os.path.realpath(root)}))
    except OSError as error:
        raise InputError(
            f"Cannot list {error.filename}: {error.strerror}. Give a folder of images that you "
            "may read, with --data.root."
        ) from error
    if not len(listing.names):
        raise InputError(
            f"{root} holds no images ({listing.ignored:,} other files). Point --data.root at a "
            "folder of JPEG, PNG, WebP or TIFF files; extract any archive first."
        )
    return listing


def _walk(listing: Listing, prefix: str, seen: set[str]) -> Iterator[str]:
    """`seen` holds the real paths of the root, and of what links have led to."""
    folder = os.path.join(listing.root, prefix)
    real_folder = os.path.realpath(folder)
    names = [name for name in os.listdir(folder) if visible(name)]
    if not names:
        listing.empty.append(prefix.rstrip("/"))
    names.sort(key=natural_key)
    for name in names:
        path = folder + name
        link = os.path.islink(path) and os.path.exists(path)
        real = os.path.realpath(path) if link else os.path.join(real_folder, name)
        if real in seen or link and _listed_anyway(Path(real), seen):
            listing.links.append(prefix + name)
            continue
        # A store may keep one file for equal images, so a link of another name is another image.
        if link and (os.path.isdir(path) or os.path.basename(real) == name):
            seen.add(real)
        if os.path.isfile(path):
            is_image = name.lower().endswith(SUFFIXES) or _opens(path)
        elif os.path.isdir(path):
            yield from _walk(listing, f"{prefix}{name}/", seen)
            continue
        else:  # A broken link is reported with the unreadable; a pipe would block.
            is_image = name.lower().endswith(SUFFIXES) and not os.path.exists(path)
        if is_image:
            yield prefix + name
        elif not os.path.exists(path):
            listing.broken.append(prefix + name)
        else:
            listing.ignored += 1


def visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in SYSTEM_NAMES


def _listed_anyway(target: Path, seen: set[str]) -> bool:
    for path in (target, *target.parents):
        if str(path) in seen:
            return True
        if not visible(path.name):
            break
    return False


def _opens(path: str) -> bool:
    try:
        read_size(Path(path))
    except Unreadable:
        return False
    return True


def label_folders(
    listing: Listing, classes: Classes, layout: Layout | None
) -> tuple[Layout, np.ndarray, Match]:
    """The layout, each image's label, and how folders were matched to classes."""
    folders = {name.rpartition("/")[0] for name in listing.names}

    def match(layout: Layout) -> Match:
        depth = layout.count("/")
        names = {f.split("/")[depth] for f in folders if f and f.count("/") >= depth}
        empty = {f.split("/")[depth] for f in listing.empty if f.count("/") == depth}
        return classes.match(names, empty)

    def refuse_strays(layout: Layout) -> None:
        if stray := next((n for n in listing.names if n.count("/") <= layout.count("/")), None):
            raise InputError(
                f"{listing.root / stray} has no label: it is not in a {layout}/ folder. Move it "
                "into one, or use `lttta predict` for unlabelled images."
            )

    refuse_strays("class")
    if layout is None and any("/" in folder for folder in folders):
        fitting: list[Layout] = []
        options: tuple[Layout, ...] = ("class", "domain/class")
        for option in options:
            try:
                match(option)
                fitting.append(option)
            except InputError:
                pass  # If neither fits, the likelier one is matched again below, and says why.
        if len(fitting) == 2:
            raise InputError(
                f"The folders in {listing.root} could be classes, or domains that hold classes. "
                "Say which with --data.layout class or --data.layout domain/class."
            )
        deep = all("/" in folder for folder in folders)
        layout = fitting[0] if fitting else "domain/class" if deep else "class"
    layout = layout or "class"
    refuse_strays(layout)
    found, depth = match(layout), layout.count("/")
    labels = (found.index[name.split("/")[depth]] for name in listing.names)
    return layout, np.fromiter(labels, np.int64), found
