"""Objectives that make the model surer of its own predictions."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from lttta.core.parts import LearnerView, Objective, Outcome
from lttta.errors import require
from lttta.objectives.losses import entropy, mean_of


class Entropy(Objective):
    """TENT (Wang et al., 2021): the mean entropy.

    Args:
        margin: Use only images whose entropy is below this share of the greatest possible.
    """

    def __init__(self, margin: float | None = None) -> None:
        super().__init__()
        require("objective.margin", margin or 0, 0)
        self.margin = margin

    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        logits = learner.network(images)
        entropies = entropy(logits)
        if self.margin is None:
            return Outcome(logits, [entropies.mean()])
        selected = entropies < self.margin * math.log(learner.classes)
        learner.signals["selected"] = selected.float().mean()
        return Outcome(logits, [mean_of(entropies, selected)] if selected.any() else [])


class PseudoLabel(Objective):
    """Cross-entropy against the predicted class (Lee, 2013)."""

    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        logits = learner.network(images)
        return Outcome(logits, [F.cross_entropy(logits, logits.argmax(1))])


class DiverseEntropy(Objective):
    """ETA (Niu et al., 2022): weighted entropy of confident images unlike the recent ones.

    Args:
        margin: Use only images whose entropy is below this share of the greatest possible.
        similarity: Use only images whose cosine to the recent mean prediction is below this. By
            default 1.3 / √classes, since a confident prediction has 1 / √classes to a uniform mean.
    """

    classifies_only = True
    recent: Tensor

    def __init__(self, margin: float = 0.4, similarity: float | None = None) -> None:
        super().__init__()
        require("objective.margin", margin, 0)
        require("objective.similarity", similarity or 0, 0)
        self.margin = margin
        self.similarity = similarity

    def prepare(self, learner: LearnerView) -> None:
        self.register_buffer("recent", learner.weights.values.new_zeros(learner.classes))

    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        logits = learner.network(images)
        entropies, probabilities = entropy(logits), logits.detach().softmax(1)
        limit = self.margin * math.log(learner.classes)
        similarity = 1.3 / learner.classes**0.5 if self.similarity is None else self.similarity
        # While `recent` is still zero, every cosine is 0 and only the entropy filters.
        unlike = F.cosine_similarity(self.recent[None], probabilities) < similarity
        selected = (entropies < limit) & unlike
        learner.signals["selected"] = selected.float().mean()
        if not selected.any():
            return Outcome(logits)
        mean = torch.where(selected[:, None], probabilities, 0).sum(0) / selected.sum()
        self.recent.copy_(torch.where(self.recent.any(), self.recent.lerp(mean, 0.1), mean))
        return Outcome(logits, [mean_of(entropies * (limit - entropies.detach()).exp(), selected)])


class SharpnessAwareEntropy(Objective):
    """SAR (Niu et al., 2023): the entropy of confident images, at the worst weights nearby.

    Args:
        margin: Use only images whose entropy is below this share of the greatest possible.
        radius: How far away the worst weights are sought.
    """

    def __init__(self, margin: float = 0.4, radius: float = 0.05) -> None:
        super().__init__()
        require("objective.margin", margin, 0)
        require("objective.radius", radius, 0)
        self.margin = margin
        self.radius = radius

    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        weights, limit = learner.weights, self.margin * math.log(learner.classes)
        logits = learner.network(images)
        entropies = entropy(logits)
        selected = entropies < limit
        # With nothing selected the step still happens, on momentum alone.
        loss, gradient = logits.new_zeros(()), torch.zeros_like(weights.values)
        if selected.any():
            uphill = weights.differentiate(mean_of(entropies, selected))
            values = weights.values.clone()
            weights.values.add_(self.radius * uphill / (uphill.norm() + 1e-12))
            entropies = entropy(learner.network(images))
            selected = selected & (entropies < limit)
            loss = mean_of(entropies, selected)
            gradient = torch.where(selected.any(), weights.differentiate(loss), 0)
            learner.signals["selected_entropy"] = loss.detach().where(selected.any(), torch.nan)
            weights.values.copy_(values)
        learner.signals["selected"] = selected.float().mean()
        return Outcome(logits, [weights.with_gradient(loss, gradient)])
