"""EATA's Fisher information (Niu et al., 2022), from unlabelled images."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from lttta.core.learner import Learner

IMAGES = 2_000


def estimate_fisher(learner: Learner, batches: Iterable[Tensor]) -> dict[str, Tensor]:
    """The squared gradient of each batch's loss against its own predictions, averaged."""
    total, count = torch.zeros_like(learner.weights.values), 0
    for images in filter(len, batches):
        logits = learner.network(images)
        total += learner.weights.differentiate(F.cross_entropy(logits, logits.argmax(1))) ** 2
        count += 1
    return learner.weights.split(total / count)
