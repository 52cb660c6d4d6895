"""Returning part of the student to its start after each update."""

import math

import torch
from torch import Tensor

from lttta.core.parts import LearnerView, Restoration
from lttta.core.transfers import upload
from lttta.errors import require


class StochasticRestoration(Restoration):
    """CoTTA's restoration (Wang et al., 2022).

    Args:
        probability: Each number's chance of being restored.
    """

    def __init__(self, probability: float = 0.01) -> None:
        require("restoration.probability", probability, 0, 1)
        self.probability = probability

    def after_step(self, learner: LearnerView) -> None:
        if self.probability and len(learner.weights):
            self.restore(learner, self.draw_mask(learner))

    def draw_mask(self, learner: LearnerView) -> Tensor:
        # On the host: GPUs of two kinds draw differently from one seed, and would drift apart.
        seed = int(learner.random("restoration").integers(2**63))
        draws = torch.rand(len(learner.weights), generator=torch.Generator().manual_seed(seed))
        return upload(draws < self.probability, learner.network.device)


class FisherRestoration(Restoration):
    """PETAL's restoration (Brahma and Rai, 2023): the numbers that mattered least to the update.

    Args:
        quantile: Numbers whose squared gradient is below this quantile of all are restored.
    """

    def __init__(self, quantile: float = 0.03) -> None:
        require("restoration.quantile", quantile, 0, 1)
        self.quantile = quantile

    def after_step(self, learner: LearnerView) -> None:
        if len(learner.weights):
            fisher = learner.weights.gradient.square()
            # Being below the interpolated quantile is being below the next value up.
            rank = math.ceil(self.quantile * (len(fisher) - 1))
            threshold = fisher.topk(rank + 1, largest=False, sorted=False).values.max()
            self.restore(learner, fisher < threshold)


class PullToSource(Restoration):
    """ROID's weight ensembling (Marsden et al., 2024).

    Args:
        rate: The share of the way back to the start that every number goes.
    """

    def __init__(self, rate: float = 0.01) -> None:
        require("restoration.rate", rate, 0, 1)
        self.rate = rate

    def after_step(self, learner: LearnerView) -> None:
        values = learner.weights.values
        values.lerp_(learner.weights.start, learner.updated.to(values.dtype) * self.rate)
