"""A few of a stream's images, read apart from the stream."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lttta.data.geometry import Geometry
from lttta.data.images import Unreadable
from lttta.data.loader import Batches
from lttta.data.visits import Visit

Rows = list[tuple[Visit, int]]


def draw(visits: Sequence[Visit], count: int, labels: Collection[int] | None = None) -> Rows:
    """At random but always the same, taking the labels in turn."""
    visits = list({id(visit): visit for visit in visits}.values())
    known = np.concatenate([visit.labels for visit in visits])
    order = np.random.default_rng(0).permutation(len(known))
    order = order if labels is None else order[np.isin(known[order], list(labels))]
    by_label = np.argsort(known[order], kind="stable")
    ordered = known[order][by_label]
    turns = np.empty(len(order), np.int64)
    turns[by_label] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    chosen = order[np.argsort(turns, kind="stable")[:count]]
    starts = np.cumsum([0, *(len(visit.rows) for visit in visits)])
    places = np.searchsorted(starts, chosen, "right") - 1
    return [
        (visits[place], int(visits[place].rows[index - starts[place]]))
        for place, index in zip(places, chosen, strict=True)
    ]


def spread_over(stream: Batches, batches: range, count: int) -> Rows:
    """From all over those batches, in the stream's order."""
    steps = [stream.plan[index] for index in batches]
    segments = np.concatenate([step.segments for step in steps])
    positions = np.concatenate([step.positions for step in steps])
    # At random, since classes may alternate at a fixed stride.
    chosen = np.sort(np.random.default_rng(0).permutation(len(segments))[:count])
    visits = [stream.visits[segment % len(stream.visits)] for segment in segments[chosen]]
    places = zip(visits, positions[chosen], strict=True)
    return [(visit, int(visit.rows[position])) for visit, position in places]


def read(rows: Rows, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The uint8 images and the labels of the rows that can be read."""
    forwards = sorted(enumerate(rows), key=lambda each: each[1][1])  # As a video is best read.
    decoded = {place: visit.pool.read([row])[0] for place, (visit, row) in forwards}
    found = [(decoded[place], visit.pool.labels[row]) for place, (visit, row) in enumerate(rows)]
    kept = [(pixels, label) for pixels, label in found if not isinstance(pixels, Unreadable)]
    labels = np.array([label for _, label in kept], np.int64)
    return at_size([pixels for pixels, _ in kept], size), torch.from_numpy(labels)


def at_size(images: Sequence[np.ndarray], size: tuple[int, int]) -> Tensor:
    """A sample has one size, even if a stream of whole images has several."""
    geometry = Geometry(size)
    return geometry.stack([np.asarray(geometry(Image.fromarray(each))) for each in images])
