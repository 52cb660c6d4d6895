"""NOTE's replay from a prediction-balanced reservoir (Gong et al., 2022)."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lttta.core.parts import LearnerView, Objective, Outcome
from lttta.errors import require


class BalancedMemory(torch.nn.Module):
    """A reservoir of images that keeps the predicted classes as even as it can."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.stored: dict[int, list[Tensor]] = {}
        self.seen: Counter[int] = Counter()

    def images(self) -> list[Tensor]:
        return [image for label in sorted(self.stored) for image in self.stored[label]]

    def offer(self, image: Tensor, label: int, random: np.random.Generator) -> None:
        held = self.images()
        if held and held[0].shape != image.shape:  # Two sizes cannot share a batch.
            self.stored, held = {}, []
        self.seen[label] += 1
        own = self.stored.setdefault(label, [])
        if len(held) == self.capacity:
            most = max(map(len, self.stored.values()))
            if len(own) < most:
                largest = sorted(key for key, images in self.stored.items() if len(images) == most)
                evicted = self.stored[largest[random.integers(len(largest))]]
            elif random.random() <= len(own) / self.seen[label]:
                evicted = own
            else:
                return
            evicted.pop(random.integers(len(evicted)))
        # A copy, since a view would keep its whole batch alive.
        own.append(image.clone())

    def get_extra_state(self) -> dict[str, Any]:
        return {"stored": self.stored, "seen": dict(self.seen)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.stored = {label: list(images) for label, images in state["stored"].items()}
        self.seen = Counter(state["seen"])


class BalancedReplay(Objective):
    """Predicts the batch, then lowers the memory's entropy once for every `capacity` images seen.

    Args:
        capacity: How many images the memory holds.
    """

    classifies_only = True

    def __init__(self, capacity: int = 64) -> None:
        super().__init__()
        require("objective.capacity", capacity, 2)
        self.memory = BalancedMemory(capacity)
        self.notes = [
            f"This method learns from a memory of {capacity} of your images. They are in its saved "
            "state, so share that only as you would the images."
        ]

    def forward(self, learner: LearnerView, images: Tensor) -> Outcome:
        with torch.no_grad():
            logits = learner.network(images)
        return Outcome(logits, self._replay(learner, images, logits.argmax(1).tolist()))

    def _replay(self, learner: LearnerView, images: Tensor, labels: list[int]) -> Iterator[Tensor]:
        random = learner.random("memory")
        for image, label in zip(images, labels, strict=True):
            self.memory.offer(image, label, random)
            if self.memory.seen.total() % self.memory.capacity == 0:
                probabilities = learner.network(torch.stack(self.memory.images())).softmax(1)
                yield -(probabilities * (probabilities + 1e-6).log()).mean()
