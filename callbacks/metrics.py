"""Error, NLL, Brier score and calibration error, for each domain of the stream."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lttta.callbacks.backlog import Recorder, Result
from lttta.callbacks.decisions import chosen, error_of
from lttta.data.batch import Segment
from lttta.tasks import Classification, Piece

BINS = 15
CURVE_POINTS = 200
MOST_DECISIONS = 2**16  # At once, since they are scored in float64.


class Scores(Metric):
    """Means over decisions. Error and expected calibration error are in %."""

    full_state_update = False
    totals: Tensor
    gaps: Tensor

    def __init__(self) -> None:
        # Every process has every image's logits, so there is nothing to exchange.
        super().__init__(sync_on_compute=False)
        self.add_state("totals", torch.zeros(4, dtype=torch.float64), "sum", persistent=True)
        self.add_state("gaps", torch.zeros(BINS, dtype=torch.float64), "sum", persistent=True)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        """Decisions with no label do not count."""
        known = labels >= 0
        rows = (
            logits.movedim(1, -1)[known].split(MOST_DECISIONS),
            labels[known].split(MOST_DECISIONS),
        )
        for part in zip(*rows, strict=True):
            self._add(*part)

    def _add(self, logits: Tensor, labels: Tensor) -> None:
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


class DomainMetrics(Recorder):
    """Scores a labelled stream, and keeps only the unfinished domains' metrics alive.

    Attributes:
        domains: The finished domains' results, by position in the stream.
        curve: Images seen, with the error since the previous point.
    """

    def __init__(
        self,
        segments: Sequence[Segment],
        task: Classification,
        names: Sequence[str],
        baseline: bool,
    ) -> None:
        self.segments, self.task, self.names = segments, task, names
        self.baseline = baseline
        self.spacing = sum(segment.samples for segment in segments) / CURVE_POINTS
        self.scores: dict[int, Scores] = {}
        # The task's own, of the method and then of the frozen model.
        self.task_scores: dict[int, list[Metric]] = {}
        self.images: dict[int, int] = {}
        self.frozen_errors: dict[int, int] = {}
        self.domains: dict[int, dict[str, Any]] = {}
        self.curve: list[list[float]] = []
        self.seen, self.errors, self.errors_on_curve = 0, 0.0, 0.0

    def record(self, result: Result) -> None:
        batch, pieces = result.batch, result.pieces
        for piece in pieces:
            segments = torch.tensor(batch.segments)[piece.rows]
            for segment in set(segments.tolist()):
                self._score(segment, piece, segments == segment)
        if pieces:
            errors = sum(float(error_of(each.logits, each.labels).sum()) for each in pieces)
            self._extend_curve(len(result.logits), errors)
            result.values["batch/error"] = 100 * errors / len(result.logits)
            result.values["batch/running_error"] = 100 * self.errors / self.seen
        for segment in batch.finished:
            if segment in self.scores:
                self._finish(segment)

    def _open(self, segment: int) -> None:
        made = (self.task.metric(len(self.names)) for _ in range(1 + self.baseline))
        self.scores[segment] = Scores()
        self.task_scores[segment] = [metric for metric in made if metric is not None]

    def _score(self, segment: int, piece: Piece, rows: Tensor) -> None:
        if segment not in self.scores:
            self._open(segment)
            self.images[segment] = self.frozen_errors[segment] = 0
        labels = piece.labels[rows]
        both = [each[rows] for each in (piece.logits, piece.frozen) if each is not None]
        self.images[segment] += len(labels)
        self.scores[segment].update(both[0], labels)
        self.frozen_errors[segment] += int(((chosen(both[-1]) != labels) & (labels >= 0)).sum())
        for metric, logits in zip(self.task_scores[segment], both, strict=False):
            metric.update(logits, labels)

    def _extend_curve(self, images: int, errors: float) -> None:
        self.seen += images
        self.errors += errors
        since = self.seen - (self.curve[-1][0] if self.curve else 0)
        if since >= max(self.spacing, 32):
            self.curve.append([self.seen, 100 * (self.errors - self.errors_on_curve) / since])
            self.errors_on_curve = self.errors

    def _finish(self, index: int) -> None:
        scores, segment = self.scores.pop(index), self.segments[index]
        frozen_error = float(100 * self.frozen_errors.pop(index) / scores.totals[0])
        self.domains[index] = domain = {
            "name": segment.name,
            "severity": segment.severity,
            "samples": self.images.pop(index),
            **{name: float(value) for name, value in scores.compute().items()},
            **({"frozen_error": frozen_error} if self.baseline else {}),
        }
        for prefix, metric in zip(("", "frozen_"), self.task_scores.pop(index), strict=False):
            own = self.task.scores(metric, self.names)
            domain |= {prefix + name: value for name, value in own.items()}

    _SAVED = ("images", "frozen_errors", "domains", "curve", "seen", "errors", "errors_on_curve")

    def state_dict(self) -> dict[str, Any]:
        scores = {segment: dict(each.state_dict()) for segment, each in self.scores.items()}
        own = {key: [dict(m.state_dict()) for m in each] for key, each in self.task_scores.items()}
        return {"scores": scores, "task_scores": own, **{n: getattr(self, n) for n in self._SAVED}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in self._SAVED:
            setattr(self, name, state_dict[name])
        for segment, saved in state_dict["scores"].items():
            self._open(segment)
            states = saved, *state_dict["task_scores"].get(segment, ())
            for metric, state in zip(
                (self.scores[segment], *self.task_scores[segment]), states, strict=True
            ):
                metric.load_state_dict(state)
