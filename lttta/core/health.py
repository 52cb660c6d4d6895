"""Signs of health that need no labels."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.callbacks.base import StepCallback
from lttta.core.learner import Learner
from lttta.core.parallel import at_least_float32
from lttta.errors import require

# Roughly how many recent images each sign describes.
WINDOW = 256
FIRST_PROBE = 4


class Health(StepCallback):
    """Watches the predictions, and now and then compares them with the frozen model's.

    Signs:
        diversity: The effective number of classes among recent predictions.
        agreement: The share of predictions that the frozen model makes too.
        shift: How far the first BatchNorm's inputs lie from the source's statistics, as the mean
            over channels of |mean − source mean| / source deviation + |ln(deviations' ratio)|.
        frozen_confidence: The frozen model's mean confidence, which falls under most shifts.
    """

    def __init__(self, every: int) -> None:
        require("health_every", every, 0)
        self.every = every

    def attach(self, learner: Learner) -> None:
        model = learner.frozen.model
        layers = (model.get_submodule(name) for name in learner.frozen.shapes)
        norms = (layer for layer in layers if isinstance(layer, _BatchNorm))
        self.norm = next((norm for norm in norms if norm.running_mean is not None), None)
        self.classes = learner.classes
        # Sums over images, which fade as more arrive.
        self.sums: dict[str, Tensor] = {}
        self.collapsed_at: int | None = None

    def after_step(self, learner: Learner) -> None:
        predicted = learner.logits.argmax(1).cpu()
        self._add(len(predicted), predicted=self._histogram(predicted))
        if self.every and self._due(learner):
            self.probe(learner)

    def conclude(self, learner: Learner) -> None:
        """Probe the stream's last batch too, so that even a short run ends with every sign."""
        if self.every and not self._due(learner):
            self.probe(learner)

    def _due(self, learner: Learner) -> bool:
        return learner.steps % self.every == FIRST_PROBE % self.every

    @torch.no_grad()
    def probe(self, learner: Learner) -> None:
        """Run the frozen model on the latest batch."""
        count = len(learner.images)
        hook = self.norm.register_forward_pre_hook(self._record) if self.norm else None
        confidence, frozen = learner.frozen.alone(learner.images).softmax(1).cpu().max(1)
        if hook is not None:
            hook.remove()
        predicted = learner.logits.argmax(1).cpu()
        self._add(
            count,
            probed=self._histogram(predicted),
            frozen=self._histogram(frozen),
            agreed=(predicted == frozen).sum(),
            confidence=confidence.sum(),
        )
        own, reference = self.sums["probed"], self.sums["frozen"]
        narrowed = (
            _diversity(own) < max(1.3, _diversity(reference) / 4) < _diversity(reference) / 1.5
        )
        # Only learning collapses. A prior for classes that come in runs narrows by design.
        weights, prior = learner.weights, learner.signals.get("class_runs")
        learned = narrowed and not prior and not torch.equal(weights.values, weights.start)
        if learned and own.sum() >= 16 and self.collapsed_at is None:
            self.collapsed_at = learner.steps

    def signs(self) -> dict[str, float]:
        """The signs that can be given so far."""
        sums, signs = self.sums, {}
        if "predicted" in sums:
            signs["diversity"] = _diversity(sums["predicted"])
        if "probed" in sums:
            count = sums["probed"].sum()
            signs["agreement"] = float(sums["agreed"] / count)
            signs["frozen_confidence"] = float(sums["confidence"] / count)
        if "moments" in sums and self.norm is not None:
            mean, square = sums["moments"] / sums["probed"].sum()
            source = self.norm.state_dict()
            source_variance = source["running_var"].cpu() + self.norm.eps
            ratio = ((square - mean**2).relu() + self.norm.eps) / source_variance
            offset = (mean - source["running_mean"].cpu()).abs() / source_variance.sqrt()
            signs["shift"] = float((offset + ratio.log().abs() / 2).mean())
        return signs

    def _record(self, norm: nn.Module, inputs: tuple[Tensor]) -> None:
        features = at_least_float32(inputs[0]).transpose(0, 1).flatten(1)
        moments = torch.stack([features.mean(1), features.square().mean(1)]).cpu()
        self._add(len(inputs[0]), moments=moments * len(inputs[0]))

    def _histogram(self, classes: Tensor) -> Tensor:
        return torch.bincount(classes, minlength=self.classes)

    def _add(self, images: int, **sums: Tensor) -> None:
        kept = (1 - 1 / WINDOW) ** images
        for name, value in sums.items():
            self.sums[name] = value.double() + kept * self.sums.get(name, 0)

    def state_dict(self) -> dict[str, Any]:
        return {"sums": dict(self.sums), "collapsed_at": self.collapsed_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.sums = {name: value.cpu() for name, value in state_dict["sums"].items()}
        self.collapsed_at = state_dict["collapsed_at"]


def _diversity(histogram: Tensor) -> float:
    return float(torch.special.entr(histogram / histogram.sum()).sum().exp())
