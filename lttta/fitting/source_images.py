"""The source images: refusing corrupted ones, and serving the rest in shuffled epochs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from lttta.core.transfers import upload
from lttta.data import StreamData
from lttta.data.loader import Batches, Loader
from lttta.data.orders import CORRUPTIONS, CORRUPTIONS_3D, FOLDERS
from lttta.data.plan import Plan
from lttta.errors import InputError
from lttta.sources import Source

_BENCHMARK = "|".join(folder for folders in FOLDERS.values() for folder in folders)
_CORRUPTION = "|".join([*CORRUPTIONS, *CORRUPTIONS_3D])
# A benchmark's folder, a corruption's folder in it, or its layout under any other name.
_CORRUPTED = re.compile(
    rf"/({_BENCHMARK})(/([^/]+/)?({_CORRUPTION})(/.*)?)?$"
    rf"|/({_CORRUPTION})(\.npy$|/[1-5]/n\d{{8}}(/|$))",
    re.IGNORECASE,
)


class SourceImages:
    """`count` images of a folder or manifest, drawn by the seed; by default all, up to `most`.

    Attributes:
        unreadable: The reason for each file that gave no image.
    """

    def __init__(
        self,
        data: StreamData,
        source: Source,
        labelled: bool,
        count: int | None,
        most: int | None,
        device: torch.device,
        seed: int,
    ) -> None:
        root = Path(data.root).expanduser().resolve()
        if data.corruptions or data.benchmark is not None:
            raise InputError("Source images must be clean. Drop --data.corruptions and .benchmark.")
        for path in (root, *root.glob("*"), next(root.glob("*/[1-5]/n*"), root)):
            _refuse_corrupted(path.as_posix())
        data.open(source, seed, labelled)
        stream = data.loader()
        visits = list({id(visit): visit for visit in stream.batches.visits}.values())
        folder = (root.parent if root.is_file() else root).as_posix()
        for visit in visits:
            for row in visit.rows.tolist():
                _refuse_corrupted(f"{folder}/{visit.pool.path(row)}")

        sizes = [len(visit.rows) for visit in visits]
        self.count = count or min(sum(sizes), most or sum(sizes))
        if self.count > sum(sizes):
            raise InputError(
                f"--fit.images is {count:,}, but {data.root} has only {sum(sizes):,}. Lower it."
            )
        drawn = np.random.default_rng(seed).permutation(sum(sizes)) < self.count
        masks = np.split(drawn, np.cumsum(sizes)[:-1])
        self._visits = [
            replace(visit, rows=visit.rows[mask])
            for visit, mask in zip(visits, masks, strict=True)
            if mask.any()
        ]
        self.size, self.device, self.seed = data.image_size, device, seed
        self._workers = stream.workers
        self.unreadable: dict[str, str] = {}

    def batches(
        self, title: str, batch_size: int, epochs: int = 1, most: int | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Images in [0, 1] with their labels, under a progress bar. A batch may be empty."""
        labels = [visit.labels for visit in self._visits]
        plan = Plan(labels, batch_size, "mixed_domains", epochs, seed=self.seed)
        batches = Batches(plan, self._visits)
        loader = Loader(batches, 0, self._workers, self.device.type == "cuda")
        total = len(plan) if most is None else min(len(plan), -(-most // batch_size))
        read = 0
        numbered = zip(range(total), loader, strict=False)
        for _, batch in track(numbered, title, total, console=Console(stderr=True)):
            self.unreadable.update(batch.skipped)
            read += len(batch.images)
            batch = batch.to(self.device)
            yield batch.images / 255, upload(batch.labels, self.device)
        if not read:
            path, reason = next(iter(self.unreadable.items()))
            raise InputError(f"No source image can be read ({path}: {reason}). Replace them.")


def _refuse_corrupted(path: str) -> None:
    if _CORRUPTED.search(path):
        raise InputError(
            f"{path} belongs to a corrupted benchmark, and fitting on it would leak the test "
            "stream. Point --data.root at the clean images that the model was trained on."
        )
