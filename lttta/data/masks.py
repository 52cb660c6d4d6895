"""Images to segment, and their masks: DOMAIN/images/ beside DOMAIN/masks/, or those two alone."""

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lttta.data.folders import ALL, Folder
from lttta.data.geometry import Geometry
from lttta.data.images import Unreadable, read_ids
from lttta.data.listing import Layout, Listing, list_images
from lttta.data.pools import FilePool, Names, Pool, writable
from lttta.data.survey import SAMPLE
from lttta.data.whole import Whole
from lttta.errors import InputError

IGNORED = 255
# A binary mask with more levels of grey was smoothed, or saved as JPEG.
MOST_LEVELS = 12
PLACE = re.compile(r"(?i)((?:[^/]+/)*?)(images|masks)/(.+)")


@dataclass(frozen=True)
class Ids:
    """How a mask's values are read. With no `ignored`, 255 is the second of two classes."""

    classes: int
    ignored: int | None

    def __call__(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.int32)
        if self.ignored is not None:
            values[values == self.ignored] = -1
        if self.ignored is None:
            levels, bright = np.unique(values), values > IGNORED // 2
            if len(levels) > MOST_LEVELS or not values[~bright].any():
                return bright.astype(np.int16)
        if self.classes == 2:
            values[values == IGNORED] = 1
        if (highest := values.max()) >= self.classes:
            raise Unreadable(
                f"it holds the id {highest}, and the model's classes are 0 to {self.classes - 1}. "
                f"Renumber it, or give --data.ignore_index {highest} if that marks no label"
            )
        return values.clip(-1).astype(np.int16)


class MaskPool(FilePool):
    def __init__(self, images: FilePool, masks: Names, ids: Ids) -> None:
        vars(self).update(vars(images))
        self.masks, self.ids = masks, ids

    def mask(self, row: int) -> np.ndarray:
        height, width = self.own_size(row)
        try:
            mask = self.ids(read_ids(self.root / self.masks[row], self.ids.classes == 2))
            if abs(len(mask) * width / (mask.shape[1] * height) - 1) > 0.02:
                raise Unreadable(
                    f"it is {len(mask)}x{mask.shape[1]}, and its upright image {height}x{width}"
                )
        except Unreadable as reason:
            raise Unreadable(f"the mask {writable(self.masks[row])}: {reason}") from None
        return mask

    def identify(self, rows: np.ndarray) -> Iterator[bytes]:
        yield from super().identify(rows)
        yield repr(self.ids).encode()
        yield from (b"%d\0" % os.path.getsize(self.root / self.masks[row]) for row in rows)


class MaskFolder(Folder):
    def _geometry(self, height: int, width: int) -> Geometry:
        self.all_square = False
        whole = Whole.around(self._source, (height, width))
        return whole if self._source.trial(whole.size).multiple else replace(whole, crop="within")

    def _list(self, root: Path) -> Listing:
        listing = list_images(root)
        places = [(name, PLACE.fullmatch(name)) for name in listing.names]
        self._masks = {name for name, place in places if place and place[2].lower() == "masks"}
        paired = self._masks and any(place and name not in self._masks for name, place in places)
        if self._labelled and not paired:
            raise InputError(
                f"{root} has no images/ folder beside a masks/ folder. Lay it out so, or use "
                "`lttta predict` for images alone."
            )
        images = (name for name, place in places if place and name not in self._masks)
        return replace(listing, names=Names(images)) if paired else listing

    def _from_manifest(self, path: Path) -> Mapping[str, Pool]:
        if self._labelled:
            raise InputError(
                f"Masks are not read from {path}. Give a folder of images/ and masks/."
            )
        return super()._from_manifest(path)

    def _clean(self, listing: Listing) -> Pool:
        return next(iter(self._label(listing, None).values()))

    def _label(self, listing: Listing, layout: Layout | None) -> Mapping[str, Pool]:
        masks = sorted((_key(name), name) for name in self._masks)
        members: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for name in listing.names:
            domain = writable(_key(name)[0].rstrip("/")) or ALL
            members[domain] += [(name, _mask_of(name, masks, listing.root))]
        ids, pools = self._ids(listing.root, masks), {}
        for domain, pairs in members.items():
            images, own = map(Names, zip(*pairs, strict=True))
            pool = self._pool(listing.root, images, np.zeros(len(pairs), np.int64))
            pools[domain] = MaskPool(pool, own, ids)
            for row in range(0, len(pairs), -(-len(pairs) // SAMPLE)):
                _refuse_bad_mask(pools[domain], row)
        return pools

    def _ids(self, root: Path, masks: list[tuple[tuple[str, str], str]]) -> Ids:
        classes = self._classes.count
        if self._ignore_index is not None:
            return Ids(classes, self._ignore_index)
        found: list[set[int]] = []
        for _, name in masks[:: -(-len(masks) // SAMPLE)]:
            with suppress(Unreadable):  # It is refused with its reason in a moment.
                found += [set(np.unique(read_ids(root / name, classes == 2)).tolist())]
        if classes > 2 and set().union(*found) == {0, IGNORED}:
            raise InputError(
                f"The masks hold only 0 and 255, as binary ones do, but the model has {classes} "
                "classes. Write each class's id, or give --data.ignore_index 255 if that is meant."
            )
        # Beside a 1 in the same mask, 255 cannot be the object.
        void = any(each - {0} == {1, IGNORED} for each in found)
        return Ids(classes, IGNORED if classes > 2 or void else None)


def _key(name: str) -> tuple[str, str]:
    place = PLACE.fullmatch(name)
    assert place is not None
    return place[1], os.path.splitext(place[3])[0]


def _mask_of(image: str, masks: list[tuple[tuple[str, str], str]], root: Path) -> str:
    """The one of the same name, or else of that name and an ending such as _mask."""
    domain, stem = _key(image)
    stem = stem.removesuffix("_leftImg8bit")
    at = bisect_left(masks, ((domain, stem),))
    found = [name for key, name in masks[at : at + 2] if key == (domain, stem)]
    for mark in "" if found else "_-.":
        at = bisect_left(masks, ((domain, stem + mark),))
        near = (each for each in masks[at : at + 2] if each[0][0] == domain)
        found += [
            name for (_, own), name in near if re.fullmatch(rf"{re.escape(stem + mark)}\D.*", own)
        ]
    if len(found) != 1:
        fault = f"could go with {found[0]} or {found[1]}" if found else "has no mask"
        raise InputError(f"{root / image} {fault}. Give each image one mask, of the same name.")
    return found[0]


def _refuse_bad_mask(pool: MaskPool, row: int) -> None:
    try:
        pool.mask(row)
    except Unreadable as reason:
        if str(reason).startswith("the mask"):  # A damaged image is skipped, as anywhere.
            raise InputError(f"Cannot use {reason}.") from None
