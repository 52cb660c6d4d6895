"""What is known of the latest images, since the stream last changed."""

from typing import Any

import numpy as np
import torch
from torch import nn

from lttta.auto.spectra import BANDS, distances

# Logits under the source's and the stream's early statistics, then an image's less its view's and
# less its control's, then the logits under the stream's statistics in all norms.
KINDS = ("frozen", "early", "view", "control", "late")
# A class that the model masks out with a logit beyond this would rule every mean.
MASKED = 1e3
ARRAYS = ("spectra", "flatness", "logits", "features", "known")


class Window(nn.Module):
    """Image number i has the slot i modulo the size. It stays on the host, and holds no pixels."""

    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        # Its shape tells a saved state of another size apart.
        self.register_buffer("layout", torch.empty(size, 0))
        self.size, self.start, self.end = size, 0, 0
        self.spectra = np.zeros((size, BANDS), np.float32)
        self.flatness = np.zeros(size, np.float32)
        self.logits = np.zeros((len(KINDS), size, classes), np.float32)
        # What the head made the first two kinds of. Their width is known after the first pass.
        self.features = np.zeros((2, size, 0), np.float32)
        self.known = np.zeros((len(KINDS), size), bool)

    @property
    def slots(self) -> np.ndarray:
        """Those in use, from the oldest image to the latest."""
        return np.arange(self.start, self.end) % self.size

    @property
    def count(self) -> int:
        return self.end - self.start

    def admit(self, spectra: np.ndarray, flatness: np.ndarray | float = 0) -> np.ndarray:
        """Take in new images, and return their slots."""
        slots = np.arange(self.end, self.end + len(spectra)) % self.size
        self.end += len(spectra)
        self.start = max(self.start, self.end - self.size)
        self.spectra[slots], self.flatness[slots], self.known[:, slots] = spectra, flatness, False
        return slots

    def distances(self, slots: np.ndarray) -> np.ndarray:
        """From the images in those slots to the images in all. A flatness of NaN is like any."""
        gaps = np.fmax(np.square(self.flatness[slots, None] - self.flatness), 0)
        held = self.spectra[self.slots]
        # Within one domain, flatness would only tell contents apart. So it counts as spectra vary.
        weight = min(2, 0.7 * np.square(held - held.mean(0)).mean())
        return distances(self.spectra[slots], self.spectra) + weight * gaps

    def forget(self, count: int) -> np.ndarray:
        """Drop the oldest images, and return their slots."""
        slots = self.slots[:count]
        self.start += count
        self.known[:, slots] = False
        return slots

    def record(self, kind: str, slots: np.ndarray, outputs: np.ndarray) -> None:
        """The outputs are the logits, and any features in further columns."""
        classes = self.logits.shape[2]
        logits, features = outputs[:, :classes], outputs[:, classes:]
        logits, row = np.where(np.abs(logits) < MASKED, logits, 0), KINDS.index(kind)
        self.logits[row, slots] = logits - logits.mean(1, keepdims=True)
        self.known[row, slots] = True
        if row < len(self.features):
            if not self.features.size:
                self.features = np.zeros((2, self.size, features.shape[1]), np.float32)
            self.features[row, slots] = features

    def of(self, *kinds: str) -> list[np.ndarray]:
        """The logits of each kind, in order, for the images that have all of them."""
        rows = [KINDS.index(kind) for kind in kinds]
        slots = self.slots[self.known[rows][:, self.slots].all(0)]
        return [self.logits[row, slots] for row in rows]

    def paired(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The frozen and early logits, then features, of the latest images that have all four."""
        slots = self.slots[self.known[:2, self.slots].all(0)][-most:]
        slots = slots[self.features[0, slots].any(1)]
        return self.logits[:2, slots], self.features[:, slots]

    def probed(self, kind: str, network: str) -> tuple[np.ndarray, np.ndarray]:
        """The frozen or early logits of the images that had a view or a control, and the copy's.

        Where probes take turns, an image has only the logits of the network that predicted it.
        """
        slots, row = self.slots[self.known[KINDS.index(kind), self.slots]], KINDS[:2].index(network)
        images = self.logits[np.where(self.known[row, slots], row, 1 - row), slots]
        return images, images - self.logits[KINDS.index(kind), slots]

    def mean(self, kind: str, weights: np.ndarray) -> np.ndarray:
        """A weighted mean of the known logits, for each row of weights over the slots.

        It shrinks to zero where the weights add up to little more than one image.
        """
        weights = weights * self.known[KINDS.index(kind)]
        # Through torch, since NumPy's own threads would compete with its pool.
        sums = torch.from_numpy(weights) @ torch.from_numpy(self.logits[KINDS.index(kind)])
        return sums.numpy() / (weights.sum(1, keepdims=True) + 1)

    def get_extra_state(self) -> dict[str, Any]:
        tensors = {name: torch.from_numpy(getattr(self, name)) for name in ARRAYS}
        return {"start": self.start, "end": self.end, **tensors}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.start, self.end = state["start"], state["end"]
        for name in ARRAYS:
            setattr(self, name, state[name].cpu().numpy().copy())
