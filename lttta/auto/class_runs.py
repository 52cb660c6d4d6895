"""Noticing that classes come in runs, and then using the recent past as a prior."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lttta.auto.spectra import BANDS, distances

REMEMBERED = 2048
# Over how many images the evidence for runs fades.
WINDOW = 100
# Repeats count as runs once they exceed chance by this many deviations.
DEVIATIONS = 3.0
# The candidates for the prior's strength, in mean margins of the logits. The first is no prior.
STRENGTHS = np.array([0, 0.25, 0.5, 1, 2], np.float32)
# A strength of 1 needs this share of the images to repeat beyond chance.
UNIT_EXCESS = 0.2
# A belief takes this share from each new image, whose logits are scaled to this mean margin.
RATE, MARGIN = 0.6, 3
AT_ONCE = 8


class ClassRuns(nn.Module):
    """A causal filter over predictions, which acts only on strong evidence.

    A shift can make a model repeat one wrong class. So repeats count only beyond chance, and chance
    is how often the class was predicted for any similar-looking image in a long past.

    A prior that is too strong lags at the start of each run. So every strength runs its own filter,
    and the one whose answers best foretell the next image's unfiltered class is used.

    Args:
        thrifty: Whether images wait to be counted several at once until runs are found, and the
            filters until runs are likely.
    """

    def __init__(self, classes: int, thrifty: bool = False) -> None:
        super().__init__()
        self.thrifty = thrifty
        self.waiting = np.zeros((0, BANDS + classes), np.float32)
        self.spectra = np.zeros((REMEMBERED, BANDS), np.float32)
        self.classes = np.full(REMEMBERED, -1)
        # Fading sums of images, of repeats, of the repeats that chance would give, and of margins.
        self.tally = np.zeros(4, np.float32)
        # For each strength: its belief about the current class, last answer, and fading hits.
        self.beliefs = np.zeros((len(STRENGTHS), classes), np.float32)
        self.answers = np.full(len(STRENGTHS), -1)
        self.hits = np.zeros(len(STRENGTHS), np.float32)

    @property
    def found(self) -> bool:
        return self._deviations() > DEVIATIONS

    def _deviations(self) -> float:
        """How far the repeats exceed chance."""
        images, repeats, chance, _ = self.tally.tolist()
        variance = (chance * (1 - chance / max(images, 1)) + images / WINDOW + 1) / 2
        return float((repeats - chance) / variance**0.5)

    def forward(self, logits: Tensor, spectra: np.ndarray) -> Tensor:
        new = np.concatenate([spectra, logits.float().numpy()], 1)
        self.waiting = np.concatenate([self.waiting, new])
        if self.thrifty and len(self.waiting) < AT_ONCE and not self.found:
            return logits
        spectra, host = self.waiting[:, :BANDS], self.waiting[:, BANDS:]
        self.waiting = self.waiting[:0].copy()
        self._count(host, spectra)
        if self.thrifty and self._deviations() < DEVIATIONS / 2:
            return logits
        bonuses = self._filter(host, margin=self.tally[3] / self.tally[0] + 1e-6)
        if not self.found:
            return logits
        images, repeats, chance, _ = self.tally.tolist()
        # Now and then chance passes for runs, but only just, and so allows only a weak prior.
        excess = (repeats - chance) / (images - chance)
        allowed = (excess / UNIT_EXCESS) ** 2 >= STRENGTHS
        bonus = bonuses[-len(logits) :, self.hits[allowed].argmax()]
        return logits + torch.from_numpy(bonus).to(logits)

    def _count(self, logits: np.ndarray, spectra: np.ndarray) -> None:
        count, predicted = len(logits), logits.argmax(1)
        past_spectra = np.concatenate([self.spectra, spectra])
        past = np.concatenate([self.classes, predicted])
        likeness = np.exp(-np.minimum(distances(spectra, past_spectra), 20))
        likeness[:, : np.count_nonzero(self.classes < 0)] = 0
        likeness[:, -count:] *= np.tri(count, k=-1, dtype=bool)  # Only earlier images count.
        chance = (likeness * (past == predicted[:, None])).sum(1) / (likeness.sum(1) + 1e-12)
        repeats = predicted == past[-count - 1 : -1]
        second, first = np.partition(logits, -2)[:, -2:].T
        self.tally *= (1 - 1 / WINDOW) ** count
        self.tally += [count, repeats.sum(), chance.sum(), (first - second).sum()]
        self.spectra, self.classes = past_spectra[count:], past[count:]

    def _filter(self, logits: np.ndarray, margin: float) -> np.ndarray:
        """What each strength adds to each image's logits."""
        bonuses = np.empty((len(logits), *self.beliefs.shape), np.float32)
        strengths = margin * STRENGTHS[:, None]
        for own, predicted, bonus in zip(logits, logits.argmax(1), bonuses, strict=True):
            self.hits += (self.answers == predicted) - self.hits / (4 * WINDOW)
            np.multiply(strengths, self.beliefs, out=bonus)
            self.answers = (own + bonus).argmax(1)
            # Half the bonus, so that a belief cannot keep itself alive.
            odds = (own + bonus / 2) * (MARGIN / margin)
            odds = np.exp(np.maximum(odds - odds.max(1, keepdims=True), -20))
            self.beliefs += (odds / odds.sum(1, keepdims=True) - self.beliefs) * RATE
        return bonuses

    def get_extra_state(self) -> dict[str, Any]:
        names = ("waiting", "spectra", "classes", "tally", "beliefs", "answers", "hits")
        return {name: torch.from_numpy(getattr(self, name)) for name in names}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value.cpu().numpy().copy())
