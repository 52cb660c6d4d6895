"""One class a pixel."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torchmetrics import Metric
from torchmetrics.classification import MulticlassJaccardIndex

from lttta.core.task import both_classes
from lttta.data.batch import Batch
from lttta.tasks.classification import Classification, Files, Piece

MASKS = "masks"
# Black for class 0, then colours that lie far apart.
PALETTE = (np.arange(256)[:, None] * [97, 163, 53] % 256).astype(np.uint8)


class Segmentation(Classification):
    name, unit, labels = "segmentation", "pixels", "masks"
    shape, dense = "(images, classes, height, width)", True
    profile = name

    def fits(self, returned: Tensor) -> bool:
        return returned.ndim in (3, 4)

    def count_classes(self, returned: Tensor) -> int:
        return max(2, returned.shape[1]) if returned.ndim == 4 else 2

    def decisions(self, returned: Tensor, size: Sequence[int]) -> Tensor:
        maps = returned if returned.ndim == 4 else returned[:, None]
        return both_classes(resized(maps, size))

    def as_returned(self, logits: Tensor, like: Tensor) -> Tensor:
        if like.ndim == 4 and like.shape[1] > 1:
            return logits
        positive = logits[:, 1] - logits[:, 0]
        return positive[:, None] if like.ndim == 4 else positive

    def pieces(self, batch: Batch, logits: Tensor, frozen: Tensor | None) -> Iterator[Piece]:
        """Each image by itself, without its padding, and at the size of its file or its mask."""
        for row, ((height, width), size) in enumerate(zip(batch.extents, batch.sizes, strict=True)):
            own, other = (
                None if each is None else resized(each[row : row + 1, :, :height, :width], size)
                for each in (logits, frozen)
            )
            assert own is not None
            labels = (
                torch.full((1, *size), -1) if not batch.masks else batch.masks[row][None].long()
            )
            yield Piece([row], labels, own, other)

    def metric(self, classes: int) -> Metric:
        options: dict[str, Any] = {"validate_args": False, "sync_on_compute": False}
        metric = MulticlassJaccardIndex(classes, None, ignore_index=-1, **options)
        metric.persistent(True)
        return metric

    def scores(self, metric: Metric, names: Sequence[str]) -> dict[str, Any]:
        """As in torchmetrics' mean, a class that is neither there nor predicted does not count."""
        confusion = torch.as_tensor(metric.metric_state["confmat"])
        iou = torch.where(
            confusion.sum(0) + confusion.sum(1) > 0, 100 * metric.compute(), torch.nan
        )
        return {"miou": float(iou.nanmean()), "iou": dict(zip(names, iou.tolist(), strict=True))}

    def columns(self, names: Sequence[str], top_k: int) -> list[str]:
        return ["label", "confidence", "mask"]

    def cells(
        self, piece: Piece, names: Sequence[str], top_k: int, files: Files
    ) -> list[list[str]]:
        """The commonest class, the pixels' mean confidence, and the mask, which is written here."""
        confidence, classes = piece.logits[0].softmax(0).max(0)
        mask = Image.fromarray(classes.numpy().astype(np.uint8 if len(names) <= 256 else np.uint16))
        if len(names) <= 256:
            mask.putpalette(PALETTE.tobytes())
        name = f"{MASKS}/{files.stems[piece.rows[0]]}.png"
        (files.folder / name).parent.mkdir(parents=True, exist_ok=True)
        mask.save(files.folder / name)
        return [
            [names[int(classes.flatten().bincount().argmax())], f"{confidence.mean():.6f}", name]
        ]

    def change(
        self, own: Tensor, frozen: Tensor, labels: Tensor, names: Sequence[str]
    ) -> list[str]:
        """The commonest change among its pixels, and what those mostly are."""
        pairs = (own * len(names) + frozen)[own != frozen]
        now, then = divmod(int(pairs.bincount().argmax()), len(names))
        truth = labels[(own == now) & (frozen == then) & (labels >= 0)]
        return [
            names[now],
            names[then],
            names[int(truth.bincount().argmax())] if len(truth) else "",
        ]


def resized(logits: Tensor, size: Sequence[int]) -> Tensor:
    same = tuple(logits.shape[2:]) == tuple(size)
    return logits if same else F.interpolate(logits, tuple(size), mode="bilinear")


def overlay(image: Tensor, logits: Tensor) -> Tensor:
    """A uint8 image, half covered by its classes' colours."""
    colours = torch.from_numpy(PALETTE)[logits.argmax(0) % len(PALETTE)].permute(2, 0, 1)
    return image // 2 + colours // 2
