"""Tags, each with a sigmoid of its own."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import binary_average_precision, binary_f1_score

from lttta.core.task import both_classes
from lttta.data.batch import Batch
from lttta.tasks.classification import Classification, Files, Piece


class TagScores(Metric):
    """Average precision ranks the images, so it keeps every logit."""

    full_state_update = False
    logits: list[Tensor]
    labels: list[Tensor]

    def __init__(self) -> None:
        super().__init__(sync_on_compute=False)
        for name in ("logits", "labels"):
            self.add_state(name, [], "cat", persistent=True)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        self.logits.append((logits[:, 1] - logits[:, 0]).float())
        self.labels.append(labels.to(torch.int8))

    def compute(self) -> Tensor:
        """Average precision, F1 and error, by tag. The first two are NaN for one that never is."""
        rows = []
        for logits, labels in zip(torch.cat(self.logits).T, torch.cat(self.labels).T, strict=True):
            logits, labels = logits[labels >= 0].nan_to_num(), labels[labels >= 0].long()
            precision = f1 = torch.tensor(torch.nan)
            if labels.any():
                # Ranks, since a sigmoid would round the surest logits to ties.
                ranks = logits.unique(return_inverse=True)[1] / len(logits)
                precision = binary_average_precision(ranks, labels)
                f1 = binary_f1_score((logits > 0).long(), labels)
            rows += [torch.stack([precision, f1, ((logits > 0) != labels).float().mean()])]
        return 100 * torch.stack(rows, 1)


class Multilabel(Classification):
    name, unit, labels, shape = "multilabel", "tags", "tags", "(images, tags)"
    profile = name

    def count_classes(self, returned: Tensor) -> int:
        return returned.shape[1:].numel()

    def decisions(self, returned: Tensor, size: Sequence[int]) -> Tensor:
        return both_classes(returned.reshape(returned.shape[0], 1, -1))

    def as_returned(self, logits: Tensor, like: Tensor) -> Tensor:
        return self.served(logits).reshape(-1, *like.shape[1:])

    def served(self, logits: Tensor) -> Tensor:
        return logits[:, 1] - logits[:, 0]

    def pieces(self, batch: Batch, logits: Tensor, frozen: Tensor | None) -> Iterator[Piece]:
        labels = batch.labels.reshape(len(logits), -1).expand(-1, logits.shape[2])
        yield Piece(list(range(len(logits))), labels, logits, frozen)

    def metric(self, classes: int) -> Metric:
        return TagScores()

    def scores(self, metric: Metric, names: Sequence[str]) -> dict[str, Any]:
        precision, f1, error = metric.compute()
        return {
            "map": float(precision.nanmean()),
            "f1": float(f1.nanmean()),
            "tag_error": dict(zip(names, error.tolist(), strict=True)),
            "tag_ap": dict(zip(names, precision.tolist(), strict=True)),
        }

    def classes_of(self, labels: Tensor) -> Tensor:
        return torch.arange(labels.shape[1]).expand_as(labels)

    def columns(self, names: Sequence[str], top_k: int) -> list[str]:
        return ["label", "confidence", *(f"p({name})" for name in names)]

    def cells(
        self, piece: Piece, names: Sequence[str], top_k: int, files: Files
    ) -> list[list[str]]:
        """The tags that are present, the least sure decision's probability, and each tag's."""
        return [
            [_listed(each.argmax(0), names), *(f"{p:.6f}" for p in (each.amax(0).min(), *each[1]))]
            for each in piece.logits.softmax(1)
        ]

    def change(
        self, own: Tensor, frozen: Tensor, labels: Tensor, names: Sequence[str]
    ) -> list[str]:
        return [_listed(each, names) for each in (own, frozen, labels)]


def _listed(present: Tensor, names: Sequence[str]) -> str:
    return "|".join(names[tag] for tag in (present.reshape(-1) > 0).nonzero()[:, 0].tolist())
