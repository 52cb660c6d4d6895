"""The streams of the measure: each crosses a shift with a mix of classes."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

FEW, LONG = 100, 768  # The images in a stream of few classes.
SCENES, FRAMES, SENSOR_NOISE = 40, 48, 3


class Part(NamedTuple):
    domain: str
    images: Tensor
    labels: Tensor

    def take(self, rows: Tensor | slice) -> "Part":
        return Part(self.domain, self.images[rows], self.labels[rows])


def shuffled(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]


def mixed(parts: list[Part]) -> Part:
    whole = Part("mixed", *(torch.cat([part[field] for part in parts]) for field in (1, 2)))
    return whole.take(shuffled(torch.arange(len(whole.labels))))


def in_runs(part: Part, length: int) -> Part:
    by_class = [(part.labels == label).nonzero()[:, 0] for label in part.labels.unique()]
    runs = [run for rows in by_class for run in rows.split(length)]
    return part.take(torch.cat([runs[index] for index in shuffled(torch.arange(len(runs)))]))


def few_classes(part: Part, choices: int, fill: bool) -> Iterator[tuple[str, Part]]:
    """With `fill`, a class of too few images repeats them."""
    labels = part.labels.unique()
    for index, label in enumerate(labels[:choices]):
        for name, chosen in (("one", [label]), ("two", [label, labels[index - 2]])):
            rows = torch.isin(part.labels, torch.stack(chosen)).nonzero()[:, 0]
            yield name, part.take(shuffled(rows.repeat(FEW if fill else 1)[:FEW]))


def of_classes(part: Part, labels: Tensor, count: int) -> Part:
    """Too few images are repeated, each time in a new order."""
    rows = torch.isin(part.labels, labels).nonzero()[:, 0]
    random = torch.Generator().manual_seed(0)
    rounds = [rows[torch.randperm(len(rows), generator=random)] for _ in range(0, count, len(rows))]
    return part.take(torch.cat(rounds)[:count])


def some_classes(part: Part, choices: int) -> Iterator[Part]:
    """From three classes to all but one, which can lean much as a mild shift does."""
    labels, random = part.labels.unique(), torch.Generator().manual_seed(0)
    for count in torch.linspace(3, len(labels) - 1, choices).long():
        yield of_classes(part, labels[torch.randperm(len(labels), generator=random)[:count]], 200)


def dominated(part: Part, choices: int) -> Iterator[tuple[int, Part]]:
    """One class, with 2% of the others."""
    for label in part.labels.unique()[:choices].tolist():
        own, others = ((part.labels == label) == wanted for wanted in (True, False))
        common = own.nonzero()[:, 0].repeat(FEW)[: FEW - 2]
        rare = others.nonzero()[2 * label : 2 * label + 2, 0]
        yield label, part.take(shuffled(torch.cat([common, rare])))


def still_scenes(part: Part) -> Iterator[Part]:
    random = torch.Generator().manual_seed(0)
    for image, label in zip(part.images[:SCENES], part.labels, strict=False):
        noise = SENSOR_NOISE * torch.randn(FRAMES, *image.shape, generator=random)
        yield Part(part.domain, (image + noise).round().clamp(0, 255).byte(), label.repeat(FRAMES))
