"""What a stream hands to the model and to the metrics."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from lttta.core.transfers import upload


@dataclass(frozen=True)
class Segment:
    """One visit to a domain: a column of the results. Clean images have severity 0."""

    name: str
    severity: int | None
    samples: int


@dataclass
class Batch:
    """Only `images` and `new_domain` may reach a method; the rest is for metrics and files.

    Attributes:
        images: uint8, (N, 3, height, width). N is 0 if none of the batch's files could be read.
        labels: int64, (N,), or (N, tags). -1 where there are none.
        segments: Each image's position in the stream's segments.
        index: The batch's position in the stream.
        new_domain: Whether the batch opens a segment.
        finished: The segments whose last image lies in this batch.
        paths: Each image's path under the root, for folders.
        skipped: The path of each file that could not be read, with the reason.
        positions: Each image's place among its segment's images, as they are stored.
        frames: For a video, each frame's number and its time in seconds.
        extents: Where images stay whole, the height and width of each, without its padding.
        sizes: Likewise, of its mask or else its file.
        masks: Likewise, each pixel's label, if there are labels.
    """

    images: Tensor
    labels: Tensor
    segments: list[int]
    index: int
    new_domain: bool = False
    finished: list[int] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    skipped: list[tuple[str, str]] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    frames: list[tuple[int, float]] = field(default_factory=list)
    extents: list[tuple[int, int]] = field(default_factory=list)
    sizes: list[tuple[int, int]] = field(default_factory=list)
    masks: list[Tensor] = field(default_factory=list)

    def to(self, device: torch.device) -> "Batch":
        """The labels stay on the host, where they are scored."""
        return replace(self, images=upload(self.images, device))

    def pin_memory(self) -> "Batch":
        return replace(self, images=self.images.pin_memory())
