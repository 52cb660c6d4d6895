"""From a pool's rows to a batch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from lttta.data.batch import Batch
from lttta.data.geometry import Geometry
from lttta.data.images import Unreadable
from lttta.data.pools import Pool
from lttta.data.whole import Whole


class Item(NamedTuple):
    """One image. `Batch` describes the fields."""

    path: str
    pixels: np.ndarray | Unreadable
    label: np.ndarray
    frame: tuple[int, float] | None = None
    size: tuple[int, int] | None = None
    mask: np.ndarray | None = None


def read_items(pool: Pool, rows: list[int]) -> Iterator[Item]:
    whole = isinstance(pool.geometry, Whole)
    for row, pixels, label in zip(rows, pool.read(rows), pool.targets(rows), strict=True):
        time = pool.time(row)
        item = Item(pool.path(row), pixels, label, None if time is None else (row, time))
        if whole and not isinstance(pixels, Unreadable):
            try:
                mask = pool.mask(row)
                size = pool.own_size(row) if mask is None else (len(mask), mask.shape[1])
                item = item._replace(size=size, mask=mask)
            except Unreadable as reason:
                item = item._replace(pixels=Unreadable(str(reason)))
        yield item


def collate(items: Sequence[Item], geometry: Geometry, index: int) -> Batch:
    kept = [item for item in items if not isinstance(item.pixels, Unreadable)]
    images = [item.pixels for item in items if not isinstance(item.pixels, Unreadable)]
    sizes = [item.size for item in kept if item.size]
    return Batch(
        images=geometry.stack(images),
        labels=torch.from_numpy(np.array([item.label for item in kept], np.int64)),
        segments=[0] * len(kept),
        index=index,
        paths=[item.path for item in kept],
        skipped=[
            (each.path, str(each.pixels)) for each in items if isinstance(each.pixels, Unreadable)
        ],
        frames=[item.frame for item in kept if item.frame],
        extents=[(len(each), each.shape[1]) for each in images if sizes],
        sizes=sizes,
        masks=[torch.from_numpy(item.mask) for item in kept if item.mask is not None],
    )
