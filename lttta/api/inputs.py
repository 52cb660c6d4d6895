"""From images as programs hold them to a batch of RGB."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lttta.core.source import Source
from lttta.core.transfers import upload
from lttta.data.geometry import Geometry
from lttta.data.images import upright_rgb
from lttta.errors import InputError

Images = Tensor | np.ndarray | Image.Image | Sequence[Tensor | np.ndarray | Image.Image]
LAYOUT = "a tensor shaped (images, 3, height, width), PIL images or NumPy arrays"


@dataclass
class Inputs:
    """Tensors keep their size. Other images are fitted to the model's, if it is known.

    Attributes:
        normalized: Whether floats have had the source's normalization applied.
        bgr: Whether arrays and tensors have blue first.
    """

    source: Source
    normalized: bool
    bgr: bool

    def __call__(self, images: Images) -> Tensor:
        """uint8, or floats in [0, 1], shaped (images, 3, height, width)."""
        if isinstance(images, Tensor):
            return self._from_tensor(images)
        if isinstance(images, np.ndarray) and images.ndim > 2 and images.shape[-1] > 4:
            batch = torch.from_numpy(images.copy())  # Channels first.
            return self._from_tensor(batch if batch.ndim > 3 else batch[None])
        many = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        each = [self._from_one(image) for image in (images if many else [images])]  # type: ignore[union-attr]
        if len({(image.shape, image.dtype) for image in each}) != 1:
            raise InputError(
                "Pass one image or more, of one size and type. For images of several sizes, give "
                "adapt() the model's `input_size`."
            )
        return torch.cat(each)

    def undo_normalization(self, images: Tensor) -> Tensor:
        images = images.to(torch.promote_types(images.dtype, torch.float32))
        both = [self.source.mean or (0,), self.source.std or (1,)]
        mean, std = (upload(torch.tensor(v, dtype=images.dtype), images.device) for v in both)
        return images * std.view(-1, 1, 1) + mean.view(-1, 1, 1)

    def _from_one(self, image: Any) -> Tensor:
        if isinstance(image, Tensor):
            return self._from_tensor(image[None])
        if isinstance(image, np.ndarray):
            pixels = image[..., None] if image.ndim == 2 else image
            if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
                raise InputError(f"An array must be (height, width, channels), not {image.shape}.")
            if pixels.dtype != np.uint8:
                return self._from_tensor(torch.from_numpy(pixels.copy()).permute(2, 0, 1)[None])
            if self.bgr and pixels.shape[2] > 1:
                pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
            image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        if not isinstance(image, Image.Image):
            raise InputError(f"Pass {LAYOUT}, not a {type(image).__name__}.")
        try:
            image = upright_rgb(image)
        except (OSError, ValueError) as error:
            raise InputError(f"An image cannot be read ({error}). Drop it.") from error
        fitted = Geometry.of(self.source, always=False)(image) if self.source.size else image
        return torch.from_numpy(np.array(fitted)).permute(2, 0, 1)[None]

    def _from_tensor(self, images: Tensor) -> Tensor:
        images = checked(images)
        images = images.flip(1) if self.bgr else images
        if images.dtype == torch.uint8:
            return images
        images = self.undo_normalization(images) if self.normalized else images
        low, high = finite_range(images)
        slack = 1 if self.normalized else 0.25  # Bicubic resizing overshoots a little.
        if low < -slack or high > 1 + slack:
            remedy = (
                "Give adapt() the mean and std that you normalize with."
                if self.normalized
                else "Divide by 255; or, if they are normalized, give adapt() their mean and std, "
                "and normalized=True."
            )
            raise InputError(f"Pixels must lie in [0, 1], not [{low:.3g}, {high:.3g}]. {remedy}")
        return images


def checked(images: Tensor) -> Tensor:
    """With three channels, even if it came with one."""
    if images.ndim != 4 or images.shape[1] not in (1, 3) or not images.numel():
        hint = "images[None]" if images.ndim == 3 else "images.permute(0, 3, 1, 2)"
        raise InputError(f"Pass {LAYOUT}, not {tuple(images.shape)}. Perhaps {hint}?")
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise InputError(f"Pass uint8 images, or floats in [0, 1], not {images.dtype}.")
    return images.expand(-1, 3, -1, -1)


def finite_range(images: Tensor) -> tuple[float, float]:
    """The least and the greatest pixel, for one wait."""
    low, high = torch.stack(images.detach().aminmax()).tolist()
    if not math.isfinite(low + high):
        raise InputError(
            "The batch holds NaN or infinite pixels, and was not used. Drop those images."
        )
    return low, high
