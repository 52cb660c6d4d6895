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
        self.score = 0.0
        self.changed_at = self.seen = 0  # In images since the stream began.

    def forward(self, found: Evidence, seen: int) -> Evidence:
        count, age, self.seen = seen - self.seen, seen - self.changed_at, seen
        kept = (1 - 1 / self.window) ** count
        # Until it is full, the window itself holds all that is known.
        pools = age > max(self.window, count) and math.isfinite(self.score)
        self.score = kept * self.score + (1 - kept) * found.score if pools else found.score
        windows = min(max(1, age / self.window), MOST_WINDOWS)
        found = found._replace(lasting_score=self.score, windows=windows)
        if found.images < self.fewest_images:
            return found
        # Whether the classes are objects outlasts a change.
        self.content = self.content * kept + count * np.array([1, math.log(found.content)])
        return found._replace(content=math.exp(self.content[1] / self.content[0]))

    def get_extra_state(self) -> dict[str, Any]:
        numbers = {"score": self.score, "changed_at": self.changed_at, "seen": self.seen}
        return {"content": self.content.tolist(), **numbers}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.content, self.score = np.array(state["content"]), state["score"]
        self.changed_at, self.seen = state["changed_at"], state["seen"]
