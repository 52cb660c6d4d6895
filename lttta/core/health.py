"""Signs of health that need no labels."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lttta.core.method import Method
from lttta.core.network import Network
from lttta.core.parallel import at_least_float32
from lttta.core.task import per_image
from lttta.core.weights import Weights

# Roughly how many recent images each sign describes.
WINDOW = 256
FIRST_PROBE = 4


class Health:
    """Watches the predictions, and now and then compares them with the frozen model's.

    Signs:
        diversity: The effective number of classes among recent predictions.
        agreement: The share of predictions that the frozen model makes too.
        shift: How far the first BatchNorm's inputs lie from the source's statistics, as the mean
            over channels of |mean − source mean| / source deviation + |ln(deviations' ratio)|.
        frozen_confidence: The frozen model's mean confidence, which falls under most shifts.
    """

    def __init__(self, method: Method, frozen: Network, weights: Weights) -> None:
        self.every = method.health_every
        self.frozen, self.weights = frozen, weights
        self.norm = frozen.first_norm()
        self.source = source_moments(self.norm) if self.norm else None
        self.forget()

    def forget(self) -> None:
        # Sums over images, which fade as more arrive. They stay on the device until they are read.
        self.sums: dict[str, Tensor] = {}
        self._collapsed_at = torch.zeros((), dtype=torch.long, device=self.frozen.device)

    @property
    def collapsed_at(self) -> int | None:
        """The first step at which learning had narrowed the predictions to a few classes."""
        return int(self._collapsed_at) or None

    def observe(self, images: Tensor, logits: Tensor, step: int) -> None:
        self._add(len(logits), predicted=_histogram(logits))
        if self.every and self._due(step):
            self.probe(images, logits, step)

    def conclude(self, images: Tensor, logits: Tensor, step: int) -> None:
        """Probe the stream's last batch too, so that even a short run ends with every sign."""
        if self.every and not self._due(step):
            self.probe(self.frozen.scaled(images), logits, step)

    def _due(self, step: int) -> bool:
        return step % self.every == FIRST_PROBE % self.every

    @torch.no_grad()
    def probe(self, images: Tensor, logits: Tensor, step: int) -> None:
        """Run the frozen model on a batch for which the method gave `logits`."""
        with self.norm.register_forward_pre_hook(self._record) if self.norm else nullcontext():
            frozen = self.frozen.alone(images).softmax(1)
        self._add(
            len(images),
            probed=_histogram(logits),
            frozen=_histogram(frozen),
            agreed=per_image(logits.argmax(1) == frozen.argmax(1)).sum(),
            confidence=per_image(frozen.amax(1)).sum(),
        )
        own, reference = _diversity(self.sums["probed"]), _diversity(self.sums["frozen"])
        few = (reference / 4).clamp(min=1.3)
        narrowed = (own < few) & (few < reference / 1.5) & (self.sums["probed"].sum() >= 16)
        # Only learning collapses.
        first = narrowed & self.weights.moved() & (self._collapsed_at == 0)
        self._collapsed_at = self._collapsed_at.masked_fill(first, step)

    def signs(self, sums: dict[str, Tensor]) -> dict[str, float]:
        """Those that can be given so far, from a copy of `sums` on the host."""
        signs = {}
        if "predicted" in sums:
            signs["diversity"] = float(_diversity(sums["predicted"]))
        if "probed" in sums:
            count = sums["probed"].sum()
            signs["agreement"] = float(sums["agreed"] / count)
            signs["frozen_confidence"] = float(sums["confidence"] / count)
        if "moments" in sums and self.source is not None:
            signs["shift"] = shift(self.source, sums["moments"] / sums["probed"].sum())
        return signs

    def _record(self, norm: nn.Module, inputs: tuple[Tensor]) -> None:
        self._add(len(inputs[0]), moments=moments_of(inputs[0]) * len(inputs[0]))

    def _add(self, images: int, **sums: Tensor) -> None:
        kept = (1 - 1 / WINDOW) ** images
        for name, value in sums.items():
            self.sums[name] = value.float() + kept * self.sums.get(name, 0)

    def state_dict(self) -> dict[str, Any]:
        return {"sums": dict(self.sums), "collapsed_at": self.collapsed_at}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        device = self.frozen.device
        self.sums = {name: value.float().to(device) for name, value in state_dict["sums"].items()}
        self._collapsed_at = torch.full_like(self._collapsed_at, state_dict["collapsed_at"] or 0)


def moments_of(features: Tensor) -> Tensor:
    """Each channel's mean and mean square."""
    features = at_least_float32(features).transpose(0, 1).flatten(1)
    return torch.stack([features.mean(1), features.square().mean(1)])


def source_moments(norm: _BatchNorm) -> tuple[Tensor, Tensor, float]:
    """A norm's running mean and variance on the host, and its epsilon."""
    source = norm.state_dict()
    return source["running_mean"].cpu(), source["running_var"].cpu(), norm.eps


def shift(source: tuple[Tensor, Tensor, float], moments: Tensor) -> float:
    (source_mean, source_variance, eps), (mean, square) = source, moments.cpu()
    ratio = ((square - mean**2).relu() + eps) / (source_variance + eps)
    offset = (mean - source_mean).abs() / (source_variance + eps).sqrt()
    return float((offset + ratio.log().abs() / 2).mean())


def _histogram(scores: Tensor) -> Tensor:
    """In images, each of which is shared among its decisions. `bincount` would wait."""
    chosen = scores.max(1).indices.flatten()
    counts = chosen.new_zeros(scores.shape[1]).index_add_(0, chosen, torch.ones_like(chosen))
    return counts / scores.shape[2:].numel()


def _diversity(histogram: Tensor) -> Tensor:
    return torch.special.entr(histogram / histogram.sum()).sum().exp()
