"""The DataModule: from the --data.* flags to a checked plan, and its batches."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.utilities import suggested_max_num_workers

from lttta.core.source import Source
from lttta.data.arrivals import Arrivals, await_first_image
from lttta.data.batch import Segment
from lttta.data.benchmarks import Cifar, Digits, ImageNet
from lttta.data.catalog import Catalog
from lttta.data.classes import ClassMapping
from lttta.data.flags import Benchmark, check_flags
from lttta.data.folders import Folder
from lttta.data.listing import Layout
from lttta.data.loader import Batches, Loader
from lttta.data.masks import MaskFolder
from lttta.data.plan import Plan, SampleOrder
from lttta.data.pools import FilePool
from lttta.data.tags import TagFolder
from lttta.data.visits import choose_domains, make_visits
from lttta.errors import InputError, printable

MOST_WORKERS = 12
FEWEST_IMAGES_FOR_WORKERS = 512
MOST_SEGMENTS = 1_000_000
FOLDERS = {"class": Folder, "tags": TagFolder, "masks": MaskFolder}
HASHED = ("size", "crop_fraction", "interpolation", "always")


class StreamData(LightningDataModule):
    """A stream of images, domain after domain.

    Args:
        benchmark: The benchmark, or null for your own images.
        root: The folder that holds the benchmark's folder, or that folder itself; or your folder
            of images, a manifest of path, label and domain, or a video.
        domains: The domains in turn, as in "[fog,snow,clean,fog]". By default all of them.
        order: One of the ten published orders of the domains, 0 to 9. By default the standard one.
        severity: 1 to 5.
        gradual: Take each domain from severity 1 up to `severity`, and back.
        repeats: Passes over the domains.
        samples_per_domain: Images in each domain. By default all.
        skip: Leave out each domain's first images, to tune on others than those reported.
        batch_size: Images in a batch. By default 200 on CIFAR, 1 to segment, and otherwise 64.
        sample_order: By default shuffled for your images with classes or tags, else stored.
        concentration: Of the dirichlet order. The smaller, the longer the runs of one class.
        image_list: ImageNet's images in order, one wnid/name a line. By default RobustBench's.
        clean_root: Class folders with the images of the domain "clean".
        corruptions: Corruptions to apply in turn to your own images, as in "[fog,contrast]".
        resize: Resize and crop even the images that have the model's size, as the papers do.
        layout: Of your labelled folder. Needed only where both fit.
        class_mapping: How your labels map to the model's classes. Needed only where two rules fit.
        bit_depth: The bits that your images of over 8 bits really use, such as 12.
        workers: Processes that decode images. By default as suits the machine and the stream.
        class_subset: Predict only among the classes that have images, as ImageNet-R and -A do.
        ignore_index: The value of unlabelled pixels in masks. By default 255, unless binary.
    """

    def __init__(
        self,
        benchmark: Benchmark | None = None,
        root: str = "data",
        domains: list[str] | None = None,
        order: int | None = None,
        severity: int = 5,
        gradual: bool = False,
        repeats: int = 1,
        samples_per_domain: int | None = None,
        skip: int = 0,
        batch_size: int | None = None,
        sample_order: SampleOrder | None = None,
        concentration: float = 0.1,
        image_list: str | None = None,
        clean_root: str | None = None,
        corruptions: list[str] | None = None,
        resize: bool = True,
        layout: Layout | None = None,
        class_mapping: ClassMapping | None = None,
        workers: int | None = None,
        bit_depth: int | None = None,
        class_subset: bool = False,
        ignore_index: int | None = None,
    ) -> None:
        super().__init__()
        self._usual_batches = batch_size is None
        if batch_size is None:
            batch_size = 200 if benchmark in ("cifar10c", "cifar100c") else 64
        self.benchmark, self.root, self.clean_root = benchmark, root, clean_root
        self.domains, self.order, self.corruptions = domains, order, corruptions
        self.severity, self.gradual, self.repeats = severity, gradual, repeats
        self.samples_per_domain, self.skip, self.batch_size = samples_per_domain, skip, batch_size
        self.sample_order, self.concentration = sample_order, concentration
        self.image_list, self.resize, self.workers = image_list, resize, workers
        self.layout, self.class_mapping, self.bit_depth = layout, class_mapping, bit_depth
        self.class_subset, self.ignore_index = class_subset, ignore_index
        self.start = 0
        # Whether the folder is watched for more images, and then what watches it.
        self.follow = False
        self.arrivals: Arrivals | None = None
        self._opened: tuple[Source, bool] | None = None

    def open(self, source: Source, seed: int, labelled: bool = True) -> None:
        """Check everything, and make the plan. Opening again with another seed reads no files."""
        if not self._opened or self._opened[0] is not source or self._opened[1] != labelled:
            self._find_images(source, labelled)
            self._opened = source, labelled
        labels = [visit.labels for visit in self.visits]
        self.plan = Plan(
            labels, self.batch_size, self._sample_order, self.repeats, self.concentration, seed
        )
        self.stream = Batches(self.plan, self.visits)
        self.segments = [Segment(v.name, v.severity, len(v.rows)) for v in self.visits]
        self.segments *= self.repeats
        self.batches, self.images = len(self.plan), self.plan.images
        source.class_subset = self._present if self.class_subset else source.class_subset

    @property
    def _present(self) -> list[int]:
        pools = {id(visit.pool): visit.pool for visit in self.visits}.values()
        return sorted({label for pool in pools for label in np.unique(pool.labels).tolist()})

    def watch(self, spared: Path) -> Arrivals:
        """From now on the stream is the folder's arrivals, but for those in the run's own."""
        pool = self.visits[0].pool
        assert isinstance(pool, FilePool)
        self.arrivals = Arrivals(pool, self.batch_size, self.start, spared)
        return self.arrivals

    def _find_images(self, source: Source, labelled: bool) -> None:
        check_flags(vars(self))
        own = self.benchmark is None
        task = source.task
        shuffles = own and labelled and not task.dense
        self._sample_order = self.sample_order or ("shuffled" if shuffles else "stored")
        self.batch_size = 1 if task.dense and self._usual_batches else self.batch_size
        if task.labels != "class" and (self.benchmark or self.class_subset):
            flag = "benchmark" if self.benchmark else "class_subset"
            raise InputError(f"--data.{flag} is for classification, not {task.name}. Leave it out.")
        if own and not labelled and self._sample_order in ("by_class", "dirichlet"):
            raise InputError(
                f"--data.sample_order {self._sample_order} needs labels. Use stored or shuffled."
            )
        if self.class_subset and not labelled:
            raise InputError("--data.class_subset needs labels. Use `lttta test`, or drop it.")
        if self.follow:
            await_first_image(Path(self.root).expanduser())
        catalog = self.catalog = self._open_catalog(source, labelled)
        self.image_size = catalog.geometry.size
        if self.gradual and not catalog.graded:
            raise InputError("--data.gradual needs severities. Add --data.corruptions, or drop it.")
        self._domains = choose_domains(catalog, self.domains, self.benchmark, self.order)
        peak = self.severity
        severities = [*range(1, peak), *range(peak, 0, -1)] if self.gradual else [peak]
        # The first images of class folders would all be of one class.
        spread = own and self._sample_order != "stored"
        self.visits = make_visits(
            catalog, self._domains, severities, self.skip, self.samples_per_domain, spread
        )
        if self.class_subset and len(self._present) < 2:
            raise InputError("--data.class_subset needs images of two classes or more. Drop it.")
        if len(self.visits) * self.repeats > MOST_SEGMENTS:
            raise InputError(
                f"A stream has at most {MOST_SEGMENTS:,} domains. Lower --data.repeats."
            )

    def check(self) -> None:
        """Refuse what is wrong whatever the model."""
        check_flags(vars(self))
        root = Path(self.root).expanduser()
        if self.benchmark != "digits" and not root.exists():
            fetch = (
                f", or fetch it with `lttta download {self.benchmark}`" if self.benchmark else ""
            )
            raise InputError(
                f"There is no data at {root.absolute()}. Point --data.root at it{fetch}."
            )

    def _open_catalog(self, source: Source, labelled: bool) -> Catalog:
        root = Path(self.root).expanduser()
        clean = Path(self.clean_root).expanduser() if self.clean_root else None
        if self.benchmark is None:
            options = self.corruptions or [], self.resize, self.layout, self.class_mapping
            reading = self.bit_depth, self.ignore_index
            return FOLDERS[source.task.labels](root, clean, source, labelled, *options, *reading)
        if self.benchmark == "digits":
            return Digits(source)
        if self.benchmark in ("cifar10c", "cifar100c"):
            return Cifar(self.benchmark, root, clean, source)
        image_list = Path(self.image_list).expanduser() if self.image_list else None
        return ImageNet(self.benchmark, root, clean, source, image_list, self.resize)

    def describe(self) -> str:
        """The plan, for people. It holds the user's own text, so print it without markup."""
        catalog, names = self.catalog, self._domains
        kind = {
            "stand-in": " (a stand-in, not the benchmark)",
            "generated": " (generated corruptions)",
        }
        severity = f"1 to {self.severity} and back" if self.gradual else self.severity
        order = self._sample_order.replace("_", " ")
        if self._sample_order == "dirichlet":
            order += f" {self.concentration:g}"
        lines = [
            f"Stream: {catalog.title}{kind.get(catalog.kind, '')}"
            + (f", severity {severity}" if catalog.graded else "")
            + (f", order {self.order}" if self.order is not None else ""),
            f"Domains: {', '.join(names[:20])}"
            + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")
            + (f"; {self.repeats:,} passes" if self.repeats > 1 else ""),
            f"Images: {self.images:,} in {self.batches:,} batches of up to {self.batch_size:,}, "
            f"order: {order}" + (f"; {self.skip:,} of each domain left out" if self.skip else ""),
            f"Size: {catalog.geometry}",
        ]
        if self.follow:
            lines[2] = f"Images: {self.images:,} so far, and each that arrives, until Ctrl-C"
        if self.class_subset:
            lines += [f"Only the {len(self._present):,} classes that have images are predicted."]
        return "\n".join(printable(line) for line in (*lines, *catalog.notes))

    def protocol(self) -> dict[str, Any]:
        """All about the data that decides whether two runs compare. It holds no paths."""
        catalog, geometry = self.catalog, self.catalog.geometry
        digests = [visit.digest for visit in self.visits]
        # The crop stands apart, so that the hash is what earlier releases made.
        resizing = {key: getattr(geometry, key) for key in HASHED}
        exact = f"{digests} {self.plan.digest()} {resizing}"
        counts = {len(visit.rows) for visit in self.visits}
        image_list = None
        if isinstance(catalog, ImageNet):
            image_list = "robustbench" if catalog.published_list else "custom"
        facts = {
            "benchmark": self.benchmark,
            "kind": catalog.kind,
            "domains": list(self._domains),
            "order": self.order,
            "severity": self.severity if catalog.graded else None,
            "gradual": self.gradual,
            "repeats": self.repeats,
            "samples_per_domain": counts.pop() if len(counts) == 1 else None,
            "skip": self.skip,
            "batch_size": self.batch_size,
            "sample_order": self._sample_order,
            "concentration": self.concentration if self._sample_order == "dirichlet" else None,
            "image_list": image_list,
            "resize": self.resize,
            "image_size": list(geometry.size),
            "bit_depth": self.bit_depth,
            "crop": "center" if catalog.all_square else geometry.crop,
            "crop_fraction": geometry.crop_fraction,
            "interpolation": geometry.interpolation,
            "images_hash": hashlib.sha256("".join(sorted(set(digests))).encode()).hexdigest(),
            "stream_hash": hashlib.sha256(exact.encode()).hexdigest(),
            "class_subset": self._present if self.class_subset else None,
            "follow": self.follow,
        }
        unknown = dict.fromkeys(("samples_per_domain", "images_hash", "stream_hash"))
        return facts | unknown | {"crop": geometry.crop} if self.follow else facts

    def test_dataloader(self) -> Loader | Arrivals:
        return self.loader() if self.arrivals is None else self.arrivals

    def loader(self) -> Loader:
        """Every process gets every whole batch, from `start` on."""
        if self._opened is None:
            raise RuntimeError("Call StreamData.open(source, seed) before asking for batches.")
        trainer, workers = self.trainer, self.workers
        if workers is None:
            slow = any(visit.pool.decodes for visit in self.visits)
            free = suggested_max_num_workers(trainer.num_devices if trainer else 1)
            worth_it = slow and self.images >= FEWEST_IMAGES_FOR_WORKERS
            workers = min(free, MOST_WORKERS) if worth_it else 0
        cuda = trainer.strategy.root_device.type == "cuda" if trainer else torch.cuda.is_available()
        return Loader(self.stream, self.start, workers, cuda)

    def predict_dataloader(self) -> Loader | Arrivals:
        return self.test_dataloader()
