"""A pretrained classifier, and what must travel with its weights."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.errors import InputError, worded


@dataclass
class Source:
    """A model in eval mode, which takes RGB in [0, 1] after `mean` and `std`, if any, are applied.

    Attributes:
        input_size: The side of the square that the model takes; None for the images' own size.
        crop: How an image of another shape is fitted: "center" cuts off its ends, "squash" changes
            its aspect, and "border" pads it.
        crop_fraction: The share of each side of the fitted image that is then kept.
        interpolation: How images are resized: "bilinear" or "bicubic".
        class_names: One name per class, where known. Synonyms are separated by commas.
        wnids: One WordNet id per class, where known.
        weights_note: Which set of weights was taken, if their file held several.
    """

    model: nn.Module
    name: str
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    input_size: int | None = None
    crop_fraction: float = 1.0
    interpolation: str = "bilinear"
    class_names: Sequence[str] | None = None
    wnids: Sequence[str] | None = None
    crop: str = "center"
    weights_note: str | None = None

    @cached_property
    def weights_hash(self) -> str:
        return hash_tensors(self.model.state_dict())

    def count_classes(self, image_size: tuple[int, int]) -> int:
        """Run the model on blank images of that height and width, which it must accept."""
        like = next(self.model.parameters(), torch.zeros(()))
        try:
            with torch.no_grad():
                logits = self.model(like.new_zeros(2, 3, *image_size))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"{self.name} cannot take RGB images of {image_size[0]}x{image_size[1]}: {error}. "
                + worded(
                    "Give the size that it was trained on with --model.input_size.",
                    "Resize them to the size that it was trained on.",
                )
            ) from error
        if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[1] < 2:
            raise InputError(
                f"{self.name} must return one tensor of logits, shaped (images, classes), with two "
                "classes or more. Wrap it in a module that does."
            )
        if self.class_names is not None and len(self.class_names) != logits.shape[1]:
            raise InputError(
                f"{self.name} has {logits.shape[1]} classes, but {len(self.class_names)} class "
                "names. Give --model.classes a file with one line for each class."
            )
        if logits.min() >= 0 and torch.allclose(logits.sum(1), logits.new_ones(())):
            raise InputError(f"{self.name} returns probabilities. Remove its final softmax.")
        return logits.shape[1]

    @torch.no_grad()
    def fingerprint(self, image_size: tuple[int, int]) -> Tensor | None:
        """Logits on a fixed pattern, which other code or another normalization would change."""
        like = next(self.model.parameters(), torch.zeros(()))
        coarse = torch.rand(1, 3, 4, 4, generator=torch.Generator().manual_seed(0))
        pattern = F.interpolate(coarse, image_size, mode="bilinear")
        mean, std = (
            torch.tensor(each).view(-1, 1, 1) for each in (self.mean or [0], self.std or [1])
        )
        images, random = ((pattern - mean) / std).repeat(2, 1, 1, 1).to(like), torch.get_rng_state()
        first, second = (self.model(images.clone())[0].cpu().float() for _ in range(2))
        # A model that is random even in eval mode has none.
        steady = same_logits(first, second) and torch.equal(random, torch.get_rng_state())
        return first.clone() if steady else None


def same_logits(first: Tensor, second: Tensor) -> bool:
    """But for the rounding of another device. Classes that are masked out do not count."""
    first, second = (each.clamp(min=float(first.max()) - 50) for each in (first, second))
    return bool((first - second).abs().max() <= 0.02 * (first.max() - first.min()) + 1e-4)


def hash_tensors(tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 of names and values, whatever their device and memory layout."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
