"""Measures that one window gives poorly, pooled over a longer time."""

import math
from typing import Any

import numpy as np
from torch import nn

from lttta.auto.evidence import Evidence

# A mean that fades over one window's length, of a measure of the window, is worth e windows.
MOST_WINDOWS = math.e


class Lasting(nn.Module):
    def __init__(self, window: int, fewest_images: int) -> None:
        super().__init__()
        self.window, self.fewest_images = window, fewest_images
        self.content = np.zeros(2)  # Fading sums of images, and of the logarithm of the content.
        self.score, self.age = 0.0, 0

    def forward(self, found: Evidence, count: int) -> Evidence:
        """For a batch of `count` images that brought new probes."""
        self.age += count
        kept = (1 - 1 / self.window) ** count
        # Until it is full, the window itself holds all that is known.
        pools = self.age > max(self.window, count) and math.isfinite(self.score)
        self.score = kept * self.score + (1 - kept) * found.score if pools else found.score
        windows = min(max(1, self.age / self.window), MOST_WINDOWS)
        found = found._replace(lasting_score=self.score, windows=windows)
        if found.images < self.fewest_images:
            return found
        # Whether the classes are objects outlasts a change.
        self.content = self.content * kept + count * np.array([1, math.log(found.content)])
        return found._replace(content=math.exp(self.content[1] / self.content[0]))

    def keep_latest(self, count: int) -> None:
        self.age = count

    def get_extra_state(self) -> dict[str, Any]:
        return {"content": self.content.tolist(), "score": self.score, "age": self.age}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.content, self.score, self.age = (
            np.array(state["content"]),
            state["score"],
            state["age"],
        )
