"""One model on all its streams, beside the frozen model."""

import runpy
from argparse import Namespace
from collections.abc import Callable, Iterator
from copy import deepcopy
from itertools import product
from typing import Any

import streams
import torch
from streams import Part
from torch import Tensor

from lttta.core.learner import Learner
from lttta.core.source import Source
from lttta.data import StreamData, sampling
from lttta.data.reference import read_reference
from lttta.methods import building, presets
from lttta.sources import load_source

Row = dict[str, Any]
REFERENCE, BATCH = 64, 32
# Enough of a domain to pick a few classes from.
POOL = 5000


def load_model(model: dict[str, Any], options: Namespace) -> Source:
    if "timm" in model:
        return load_source(f"timm:{model['timm']}")
    file = next(file for file in options.models if model["factory"] in runpy.run_path(str(file)))
    weights = options.data / model["weights"] if "weights" in model else None
    return load_source(f"{file}:{model['factory']}", weights)


class Trial:
    def __init__(self, data_set: dict[str, Any], model: dict[str, Any], options: Namespace) -> None:
        self.data_set, self.model, self.options = data_set, model, options
        self.source, self.count = load_model(model, options), data_set["images"][options.quick]
        self.settings = {
            key: value if key == "benchmark" else str(options.data / value.format(**vars(options)))
            for key, value in data_set["data"].items()
        }
        self.skip = data_set.get("tuning_starts_at", 0) * (options.split == "tune")
        self.clean = data_set["source_domain"]
        self.data = self._open()
        names = [visit.name for visit in self.data.visits]
        self.shifts = data_set.get("shifts") or [name for name in names if name != self.clean]
        self.remembered: dict[int, Tensor] = {}
        plain = self.learner("source")
        self.frozen, self.classes = plain.frozen.with_features, plain.classes

    def _open(self, **more: Any) -> StreamData:
        data = StreamData(**self.settings, **more, resize=False)
        data.open(self.source, 0)
        return data

    def read(self, domain: str, count: int, skip: int | None = None) -> Part:
        (visit,) = self._open(domains=[domain]).visits
        own = "benchmark" not in self.settings  # Then images are listed by class.
        rows = streams.shuffled(torch.tensor(visit.rows)) if own else visit.rows
        rows = rows[self.skip if skip is None else skip :][:count].tolist()
        return Part(domain, *sampling.read([(visit, row) for row in rows], self.data.image_size))

    def learner(self, method: str, reference: Tensor | None = None) -> Learner:
        changes = {} if method == "source" else dict(self.options.set)
        settings = building.override(presets.load(method)["model"], changes)
        parts = building.build(settings | {"health_every": 0})
        size, cpu = self.data.image_size, torch.device("cpu")
        return Learner(deepcopy(self.source), parts, size, BATCH, cpu, reference=reference)

    @torch.no_grad()
    def frozen_outputs(self, images: Tensor) -> Tensor:
        """Each image passes the frozen model once, however many streams it is in."""
        keys = [hash(image.numpy().tobytes()) for image in images]
        new = [row for row, key in enumerate(keys) if key not in self.remembered]
        for rows in torch.tensor(new).split(BATCH) if new else ():
            found = self.frozen(images[rows])
            self.remembered.update(zip((keys[row] for row in rows), found, strict=True))
        return torch.stack([self.remembered[key] for key in keys])

    def frozen_logits(self, images: Tensor) -> Tensor:
        return self.frozen_outputs(images)[:, : self.classes]

    def rows(self) -> Iterator[Row]:
        references: dict[str, Tensor | None] = {"": None}
        if "reference" in self.data_set:
            references["+reference"] = self._reference()
        for (suffix, reference), method in product(references.items(), self.options.methods):
            learner = self.learner(method, reference)
            learner.frozen.with_features = self.frozen_outputs
            yield from ({"method": method + suffix, **row} for row in self._streams(learner))

    def _reference(self) -> Tensor:
        if self.data_set["reference"] == self.clean:
            (visit,) = self._open(domains=[self.clean]).visits
            return self.read(self.clean, REFERENCE, len(visit.rows) - REFERENCE).images
        folder = self.options.data / self.data_set["reference"]
        return read_reference(folder, self.data.catalog.geometry, None)[:REFERENCE]

    def _streams(self, learner: Learner) -> Iterator[Row]:
        def run(stream: str, parts: list[Part], batch: int = BATCH, common: int = -1) -> list[Row]:
            learner.reset()
            return [self._score(learner.step, stream, part, batch, common) for part in parts]

        shifted = [self.read(name, self.count) for name in self.shifts]
        clean = self.read(self.clean, max(self.count, 128))
        # The gain is that of the shifted domains. Then the source domain returns.
        batch = self.data_set.get("batch_size", BATCH)
        yield from run("in turn", [*shifted, clean.take(slice(256))], batch)
        yield from run("all", [clean.take(slice(500))])
        # A reference only makes a model with statistics of its own more cautious.
        cautious = learner.reference is not None and learner.method.objective.can.own
        if self.model.get("gain_only") or cautious:
            return
        short = [part.take(slice(min(self.count, 1200 // len(shifted), 150))) for part in shifted]
        yield from run("mixed", [streams.mixed([*short, clean.take(slice(len(short[0].labels)))])])
        if self.model.get("single"):
            yield from run("in turn, batch 1", [p.take(slice(200)) for p in (*shifted, clean)], 1)
        for length in (4, 1000):
            yield from run("runs", [streams.in_runs(clean.take(slice(300)), length)])
        clean = self.read(self.clean, POOL)
        choices = 2 if self.options.quick else self.model.get("choices", 10)
        for part in streams.some_classes(clean, min(choices, 4)):
            yield from run("some", [part])
        labels = clean.labels.unique()[:choices]
        for label in labels[::3]:
            yield from run("long", [streams.of_classes(clean, label, streams.LONG)])
        for index, label in enumerate(labels):
            parts = [short[index % len(short)], streams.of_classes(clean, label, streams.FEW)]
            yield run("after a shift", parts)[-1]
        for label, part in streams.dominated(clean, choices):
            yield from run("dominated", [part], common=label)
        for domain in (self.clean, *self.data_set.get("few_classes_in", self.shifts)):
            for name, part in streams.few_classes(
                self.read(domain, POOL), choices, domain == self.clean
            ):
                yield from run(name, [part])
        if self.model.get("stills") or self.model.get("single"):
            right = self.frozen_logits(clean.images[:200] / 255).argmax(1) == clean.labels[:200]
            for part in streams.still_scenes(clean.take(slice(200)).take(right)):
                yield from run("still", [part], 8)

    def _score(self, step: Callable, stream: str, part: Part, batch: int, common: int) -> Row:
        logits = torch.cat([step(images) for images in part.images.split(batch)])
        frozen = self.frozen_logits(part.images.contiguous() / 255)
        scored = part.labels != common
        row = {"stream": stream, "domain": part.domain, "shifted": part.domain != self.clean}
        for name, own in (("error", logits), ("frozen", frozen)):
            wrong = 100.0 * (own.argmax(1) != part.labels)
            row |= {name: float(wrong.mean()), f"rare_{name}": float(wrong[scored].mean())}
        return row
