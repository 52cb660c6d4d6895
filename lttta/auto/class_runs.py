"""Noticing that classes come in runs, and then using the recent past as a prior."""

import numpy as np
import torch
from torch import Tensor, nn

from lttta.auto.lookalike import BANDS, unlikeness

REMEMBERED = 2048
# Over how many images the evidence for runs fades.
WINDOW = 100
# Runs count once repeats exceed chance by this share of what is possible, and this many deviations.
LEAST_EXCESS, LEAST_DEVIATIONS = 0.1, 3.0
# Each forecaster expects the classes of about this many recent images.
SPANS = np.array([[1.0], [4.0], [16.0]])
SURPRISE = 0.1
TEMPERATURE = 1.5


class ClassRuns(nn.Module):
    """A causal filter over predictions, which acts only on strong evidence.

    A shift can make a model repeat one wrong class. So repeats count only beyond chance, and chance
    is how often the class was predicted for any similar-looking image in a long past.
    """

    looks: Tensor
    classes: Tensor
    tally: Tensor
    forecasts: Tensor
    scores: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("looks", torch.zeros(REMEMBERED, BANDS))
        self.register_buffer("classes", torch.full((REMEMBERED,), -1))
        # Fading sums of images, of repeats, and of the repeats that chance would give.
        self.register_buffer("tally", torch.zeros(3))
        self.register_buffer("forecasts", torch.full((len(SPANS), classes), 1 / classes))
        self.register_buffer("scores", torch.zeros(len(SPANS) + 1))

    @property
    def found(self) -> bool:
        images, repeats, chance = self.tally.tolist()
        excess = repeats - chance
        if excess <= LEAST_EXCESS * max(images - chance, 0.05 * images):
            return False
        variance = (chance * (1 - chance / images) + 0.01 * images + 1) / 2
        return bool(excess > LEAST_DEVIATIONS * variance**0.5)

    def forward(self, logits: Tensor, looks: Tensor) -> Tensor:
        self._count(logits.argmax(1), looks)
        priors = self._forecast((logits / TEMPERATURE).softmax(1).cpu().double().numpy())
        if not self.found:
            return logits
        return logits / TEMPERATURE + torch.from_numpy(priors).to(logits).log()

    def _count(self, predicted: Tensor, looks: Tensor) -> None:
        count = len(predicted)
        past_looks = torch.cat([self.looks, looks])
        past = torch.cat([self.classes, predicted])
        positions = torch.arange(len(past), device=past.device)
        earlier = (positions < positions[-count:, None]) & (past >= 0)
        likeness = (-unlikeness(looks, past_looks)).clamp(min=-20).exp() * earlier
        chance = (likeness * (past == predicted[:, None])).sum(1) / likeness.sum(1).clamp(min=1e-12)
        repeats = predicted == past[-count - 1 : -1]
        self.tally.mul_((1 - 1 / WINDOW) ** count)
        self.tally.add_(torch.stack([torch.ones_like(chance), repeats, chance]).sum(1))
        self.looks.copy_(past_looks[count:])
        self.classes.copy_(past[count:])

    def _forecast(self, likelihoods: np.ndarray) -> np.ndarray:
        """Each image's prior: the forecasters' and the uniform one, by how well each has done."""
        forecasts, scores = (each.cpu().double().numpy() for each in (self.forecasts, self.scores))
        uniform = np.full_like(forecasts[:1], 1 / forecasts.shape[1])
        priors = np.empty_like(likelihoods)
        for index, likelihood in enumerate(likelihoods):
            offers = np.concatenate([(1 - SURPRISE) * forecasts + SURPRISE * uniform, uniform])
            weights = np.exp(scores)
            priors[index] = weights @ offers / weights.sum()
            joint = offers * likelihood
            evidence = joint.sum(1, keepdims=True)
            scores = scores * (1 - 1 / WINDOW) + np.log(evidence[:, 0])
            scores = np.maximum(scores - scores.max(), -10)
            forecasts = forecasts + ((joint / evidence)[:-1] - forecasts) / SPANS
        self.forecasts.copy_(torch.from_numpy(forecasts).to(self.forecasts.dtype))
        self.scores.copy_(torch.from_numpy(scores).to(self.scores.dtype))
        return priors
