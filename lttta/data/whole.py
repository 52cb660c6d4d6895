"""Bringing images to a dense model, which keeps their aspect and crops nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lttta.core.source import Source
from lttta.data.geometry import Geometry
from lttta.data.images import Unreadable
from lttta.errors import InputError

MOST_PIXELS = 2048 * 2048
TOO_LARGE = (
    "too large to segment at its size (the limit is 2048x2048). Give a smaller --model.input_size"
)


class Whole(Geometry):
    """`size` is that of the commonest image, once fitted.

    `crop` says how: at its "own" size, by its "shorter" side, or "within" `size`, and padded to it.
    """

    @classmethod
    def around(cls, source: Source, commonest: tuple[int, int]) -> "Whole":
        rule = (
            "shorter" if isinstance(source.input_size, int) else "within" if source.size else "own"
        )
        geometry = cls(source.size or commonest, 1.0, source.interpolation, False, rule)
        size = geometry.size if rule == "within" else geometry._fitted(*commonest)
        if size[0] * size[1] > MOST_PIXELS:
            raise InputError(f"An image of {size[0]}x{size[1]} is {TOO_LARGE}.")
        return cls(size, 1.0, source.interpolation, False, rule)

    def __call__(self, image: Image.Image) -> Image.Image:
        height, width = self._fitted(image.height, image.width)
        if height * width > MOST_PIXELS:
            raise Unreadable(TOO_LARGE)
        return image.resize((width, height), Image.Resampling[self.interpolation.upper()])

    def _fitted(self, height: int, width: int) -> tuple[int, int]:
        scale = {
            "own": 1,
            "shorter": min(self.size) / min(height, width),
            "within": min(self.size[0] / height, self.size[1] / width),
        }[self.crop]
        return max(1, round(height * scale)), max(1, round(width * scale))

    def stack(self, images: Sequence[np.ndarray]) -> Tensor:
        """Padded below and to the right with a mirror image, which has the same statistics."""
        if not images:
            return super().stack(images)
        largest = np.max([pixels.shape[:2] for pixels in images], 0)
        height, width = self.size if self.crop == "within" else largest
        padding = [((0, height - len(each)), (0, width - each.shape[1]), (0, 0)) for each in images]
        padded = [np.pad(*pair, "symmetric") for pair in zip(images, padding, strict=True)]
        return torch.from_numpy(np.stack(padded)).permute(0, 3, 1, 2).contiguous()

    def __str__(self) -> str:
        height, width = self.size
        return {
            "own": f"each image's own, mostly {height}x{width}",
            "shorter": f"scaled to a shorter side of {min(self.size)}, mostly {height}x{width}",
            "within": f"scaled to lie within {height}x{width}, and padded",
        }[self.crop]
