"""Error, NLL, Brier score and calibration error, for each domain of the stream."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor
from torchmetrics import Metric

from lttta.callbacks.baseline import Baseline
from lttta.data.batch import Batch, Segment

BINS = 15
CURVE_POINTS = 200


class Scores(Metric):
    """Means over images. Error and expected calibration error are in %."""

    full_state_update = False
    totals: Tensor
    gaps: Tensor

    def __init__(self) -> None:
        # Every process has every image's logits, so there is nothing to exchange.
        super().__init__(sync_on_compute=False)
        self.add_state("totals", torch.zeros(4, dtype=torch.float64), "sum", persistent=True)
        self.add_state("gaps", torch.zeros(BINS, dtype=torch.float64), "sum", persistent=True)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        log_probabilities = logits.double().log_softmax(1)
        probabilities = log_probabilities.exp()
        confidence, predicted = probabilities.max(1)
        right = ((predicted == labels) & confidence.isfinite()).double()
        nll = -log_probabilities.gather(1, labels[:, None])[:, 0]
        brier = probabilities.square().sum(1) - 2 * (-nll).exp() + 1
        self.totals += torch.stack([torch.ones_like(nll), 1 - right, nll, brier]).sum(1)
        bins = (confidence.nan_to_num() * BINS).long().clamp(max=BINS - 1)
        self.gaps.index_add_(0, bins, confidence - right)

    def compute(self) -> dict[str, Tensor]:
        count, errors, nll, brier = self.totals
        return {
            "error": 100 * errors / count,
            "nll": nll / count,
            "brier": brier / count,
            "ece": 100 * self.gaps.abs().sum() / count,
        }


class DomainMetrics(Callback):
    """Scores a labelled stream, and keeps only the unfinished domains' metrics alive.

    Attributes:
        domains: The finished domains' results, by position in the stream.
        curve: Images seen, with the error since the previous point.
        batch_error: The latest batch's error, in %.
    """

    def __init__(self, segments: Sequence[Segment], baseline: Baseline | None = None) -> None:
        self.segments, self.baseline = segments, baseline
        self.spacing = sum(segment.samples for segment in segments) / CURVE_POINTS
        self.scores: dict[int, Scores] = {}
        self.frozen_errors: dict[int, int] = {}
        self.domains: dict[int, dict[str, Any]] = {}
        self.curve: list[list[float]] = []
        self.seen = self.errors = self.errors_on_curve = 0
        self.batch_error: float | None = None

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        self.batch_error = None
        if len(outputs):
            logits, labels = outputs.cpu(), batch.labels.cpu()
            beside = self.baseline.logits if self.baseline else None
            frozen = labels if beside is None else beside.argmax(1)
            segments = torch.tensor(batch.segments)
            for segment in set(batch.segments):
                rows = segments == segment
                if segment not in self.scores:
                    self.scores[segment], self.frozen_errors[segment] = Scores(), 0
                self.scores[segment].update(logits[rows], labels[rows])
                self.frozen_errors[segment] += int((frozen != labels)[rows].sum())
            self._extend_curve(len(labels), int((logits.argmax(1) != labels).sum()))
        for segment in batch.finished:
            if segment in self.scores:
                self._finish(segment)

    def _extend_curve(self, images: int, errors: int) -> None:
        self.batch_error = 100 * errors / images
        self.seen += images
        self.errors += errors
        since = self.seen - (self.curve[-1][0] if self.curve else 0)
        if since >= max(self.spacing, 32):
            self.curve.append([self.seen, 100 * (self.errors - self.errors_on_curve) / since])
            self.errors_on_curve = self.errors

    def _finish(self, index: int) -> None:
        scores, segment = self.scores.pop(index), self.segments[index]
        samples, frozen_errors = int(scores.totals[0]), self.frozen_errors.pop(index)
        self.domains[index] = {
            "name": segment.name,
            "severity": segment.severity,
            "samples": samples,
            **{name: float(value) for name, value in scores.compute().items()},
            **({"frozen_error": 100 * frozen_errors / samples} if self.baseline else {}),
        }

    _SAVED = ("frozen_errors", "domains", "curve", "seen", "errors", "errors_on_curve")

    def state_dict(self) -> dict[str, Any]:
        scores = {segment: dict(each.state_dict()) for segment, each in self.scores.items()}
        return {"scores": scores, **{name: getattr(self, name) for name in self._SAVED}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in self._SAVED:
            setattr(self, name, state_dict[name])
        for segment, saved in state_dict["scores"].items():
            self.scores[segment] = Scores()
            self.scores[segment].load_state_dict(saved)
