"""Finding the images in a folder, and the labels and domains that its subfolders stand for."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from lttta.data.classes import Classes
from lttta.data.images import Unreadable, read_size
from lttta.data.pools import Names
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
    """

    root: Path
    names: Names = field(default_factory=lambda: Names(()))
    empty: list[str] = field(default_factory=list)
    ignored: int = 0


def natural_key(name: str) -> str:
    """Sorts img2 before IMG10, and otherwise alike on every system."""
    stem, suffix = os.path.splitext(unicodedata.normalize("NFKD", name).casefold())
    numbered = re.sub(r"0*([0-9]+)", lambda number: f"0{chr(len(number[1]))}{number[1]}", stem)
    return f"{numbered}\0{suffix}\0{name}"


def list_images(root: Path) -> Listing:
    """Every image under `root`, at any depth, but for hidden ones."""
    listing = Listing(root)
    try:
        listing.names = Names(_walk(listing, "", ()))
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


def _walk(listing: Listing, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    folder = os.path.join(listing.root, prefix)
    real = os.path.realpath(folder)
    if real in ancestors:  # A link back up.
        return
    names = [n for n in os.listdir(folder) if n[0] != "." and n.lower() not in SYSTEM_NAMES]
    if not names:
        listing.empty.append(prefix.rstrip("/"))
    names.sort(key=natural_key)
    for name in names:
        path = folder + name
        if os.path.isfile(path):
            is_image = name.lower().endswith(SUFFIXES) or _opens(path)
        elif os.path.isdir(path):
            yield from _walk(listing, f"{prefix}{name}/", (*ancestors, real))
            continue
        else:  # A broken link is reported with the unreadable; a pipe would block.
            is_image = name.lower().endswith(SUFFIXES) and not os.path.exists(path)
        if is_image:
            yield prefix + name
        else:
            listing.ignored += 1


def _opens(path: str) -> bool:
    try:
        read_size(Path(path))
    except Unreadable:
        return False
    return True


def label_folders(
    listing: Listing, classes: Classes, layout: Layout | None
) -> tuple[Layout, np.ndarray, str]:
    """The layout, each image's label, and in words how folders were matched to classes."""
    folders = {name.rpartition("/")[0] for name in listing.names}

    def match(layout: Layout) -> tuple[dict[str, int], str]:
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
    index, rule = match(layout)
    depth = layout.count("/")
    return layout, np.fromiter((index[n.split("/")[depth]] for n in listing.names), np.int64), rule
