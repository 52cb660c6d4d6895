"""Bringing an image to the size that the model takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lttta.core.source import Source


@dataclass(frozen=True)
class Geometry:
    """Fits an image to `size` / `crop_fraction`, then keeps the centre.

    Attributes:
        size: Height and width.
        always: Whether an image that already has that size is scaled and cropped too.
        crop: To fit is to cover ("center"), to stretch ("squash"), or to lie within ("border").
        fill: The colour of a border.
        rounds_down: Whether a crop between two pixels starts at the first, not the even one.
    """

    size: tuple[int, int]
    crop_fraction: float = 1.0
    interpolation: str = "bilinear"
    always: bool = False
    crop: str = "center"
    fill: tuple[int, ...] = (0, 0, 0)
    rounds_down: bool = False

    @classmethod
    def of(cls, source: Source, always: bool) -> "Geometry":
        assert source.size is not None
        fill = tuple(round(255 * value) for value in source.mean or (0, 0, 0))
        resizing = source.size, source.crop_fraction, source.interpolation, always
        return cls(*resizing, source.crop, fill, source.crop_rounds_down)

    def __call__(self, image: Image.Image) -> Image.Image:
        height, width = self.size
        if image.size == (width, height) and not self.always:
            return image
        # Rounded as by torchvision's Resize and CenterCrop. Only the kept part is computed.
        high, wide = (max(side, int(side / self.crop_fraction)) for side in self.size)
        if self.crop == "border" and image.width * high != image.height * wide:
            return self._bordered(image, min(high / image.height, wide / image.width))
        if self.crop == "center" and image.width * high >= image.height * wide:
            wide = high * image.width // image.height
        elif self.crop == "center":
            high = wide * image.height // image.width
        rounded = int if self.rounds_down else round
        left, top = rounded((wide - width) / 2), rounded((high - height) / 2)
        box = (
            left * image.width / wide,
            top * image.height / high,
            (left + width) * image.width / wide,
            (top + height) * image.height / high,
        )
        return image.resize((width, height), Image.Resampling[self.interpolation.upper()], box)

    def stack(self, images: Sequence[np.ndarray]) -> Tensor:
        """uint8, (N, 3, height, width)."""
        batch = np.empty((len(images), 3, *self.size), np.uint8)
        for place, pixels in zip(batch, images, strict=True):
            place[:] = pixels.transpose(2, 0, 1)
        return torch.from_numpy(batch)

    def _bordered(self, image: Image.Image, scale: float) -> Image.Image:
        """Rounded as by timm."""
        wide, high = (max(1, round(side * scale)) for side in image.size)
        left, top = (
            (side - own) // 2 if own < side else -round((own - side) / 2)
            for side, own in zip(self.size[::-1], (wide, high), strict=True)
        )
        canvas = Image.new("RGB", self.size[::-1], self.fill)
        resampling = Image.Resampling[self.interpolation.upper()]
        canvas.paste(image.resize((wide, high), resampling), (left, top))
        return canvas

    def __str__(self) -> str:
        height, width = self.size
        fitted = {"center": "resized", "squash": "squashed", "border": "padded and resized"}
        if not self.always:
            return f"{height}x{width}; any other size is {fitted[self.crop]} and centre-cropped"
        sides = dict.fromkeys(max(side, int(side / self.crop_fraction)) for side in self.size)
        scaled = "x".join(map(str, sides))
        return (
            f"{fitted[self.crop]} to {scaled} ({self.interpolation}), "
            f"centre-cropped to {height}x{width}"
        )


def kept_fraction(kept: int, resized: int) -> float:
    """The `crop_fraction` from which exactly that resized side comes back."""
    fraction = kept / resized
    return fraction if int(kept / fraction) == resized else math.nextafter(fraction, 0)
