"""ROID (Marsden et al., 2024)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lttta.core.parts import LearnerView, Objective, Outcome
from lttta.objectives.losses import entropy, symmetric_cross_entropy
from lttta.views import Views


class Roid(Objective):
    """A soft likelihood ratio and a consistency loss, weighted by certainty and diversity.

    Args:
        correct_prior: Scale the logits by the batch's smoothed class frequencies.
        augmentation: What makes the consistency view. By default CoTTA's, without blur or noise.
    """

    classifies_only = True
    recent: Tensor

    def __init__(self, correct_prior: bool = True, augmentation: Views | None = None) -> None:
        super().__init__()
        self.correct_prior = correct_prior
        self.augmentation = augmentation or Views("reflection", blur_and_noise=False)

    def prepare(self, learner: LearnerView) -> None:
        uniform = learner.weights.values.new_full((learner.classes,), 1 / learner.classes)
        self.register_buffer("recent", uniform)

    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        logits = learner.network(images)
        with torch.no_grad():
            probabilities = logits.softmax(1)
            frequencies = probabilities.mean(0)
            diversity = _rescale(1 - F.cosine_similarity(self.recent[None], probabilities))
            weights = (3 * diversity * _rescale(-entropy(logits))).exp()
            selected = (diversity >= diversity.mean()).nonzero()[:, 0]
            learner.signals["selected"] = len(selected) / len(images)
            if not len(selected):  # The logits are not finite.
                return Outcome(logits)
            self.recent.lerp_(frequencies, 0.1)
            view = self.augmentation(images[selected], learner.random("view"))
        chosen = logits[selected]
        losses = soft_likelihood_ratio(chosen) + symmetric_cross_entropy(
            chosen, learner.network(view)
        )
        loss = (weights[selected] * losses).sum() / learner.batch_size
        return Outcome(_corrected(logits, frequencies) if self.correct_prior else logits, [loss])


def soft_likelihood_ratio(logits: Tensor) -> Tensor:
    capped = logits.softmax(1).clamp(max=0.99)
    return -(capped * (capped / (1 - capped) + 1e-5).log()).sum(1)


def _rescale(values: Tensor) -> Tensor:
    """To [0, 1], or to 0 where all are equal."""
    low, high = values.aminmax()
    return (values - low) / (high - low).clamp(min=1e-12)


def _corrected(logits: Tensor, frequencies: Tensor) -> Tensor:
    count, classes = logits.shape
    smoothing = max(1 / count, 1 / classes) / frequencies.max()
    # The factor `classes` keeps the logits' scale, without which NLL and Brier are ruined.
    return logits.detach() * classes * (frequencies + smoothing) / (1 + classes * smoothing)
