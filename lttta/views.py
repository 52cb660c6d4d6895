"""CoTTA's random views (Wang et al., 2022), made on the images' device.

One draw serves a whole batch. Padding, the affine map, the crop and the flip are a single warp.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lttta.core.transfers import upload
from lttta.errors import InputError, option

BLUR_REACH = 2
Model = Callable[[Tensor], Tensor]


class Views:
    """Colour changes in random order, a small affine map, blur, a flip and noise.

    Args:
        padding: What lies beyond the image's edge: "border" or "reflection".
        blur_and_noise: Whether to end with Gaussian blur and noise.
        flip: Whether half the views are mirrored. Turn it off for text and digits.
    """

    def __init__(
        self,
        padding: Literal["border", "reflection"] = "border",
        blur_and_noise: bool = True,
        flip: bool = True,
    ) -> None:
        self.padding = padding
        self.blur_and_noise = blur_and_noise
        self.flip = flip

    def __call__(self, images: Tensor, random: np.random.Generator, fused: bool = False) -> Tensor:
        """One view of a batch in [0, 1]. `fused` compiles the steps, for a shape that recurs."""
        step = _compiled if fused else lambda function: function
        order = random.permutation(len(COLOUR_CHANGES))
        factors = [random.uniform(*bounds) for bounds in COLOUR_CHANGES.values()]
        matrix = self._draw_matrix(random, *images.shape[2:])
        sigma = random.uniform(0.001, 0.5)
        drawn = upload(torch.tensor([*factors, *matrix], dtype=images.dtype), images.device)
        images = images.contiguous()
        changes = list(COLOUR_CHANGES)
        for index in order:
            images = step(changes[index])(images, drawn[index].clone())
        margin = BLUR_REACH if self.blur_and_noise else 0
        images = step(warp)(images, drawn[5:].view(2, 3).clone(), margin, self.padding)
        if not self.blur_and_noise:
            return images
        generator = torch.Generator(images.device).manual_seed(int(random.integers(2**63)))
        shape = (*images.shape[:2], *(side - 2 * margin for side in images.shape[2:]))
        noise = images.new_empty(shape).normal_(0, 0.005, generator=generator)
        return blur(images, sigma).add_(noise).clamp_(0, 1)

    def logits(
        self, model: Model, images: Tensor, index: int, random: np.random.Generator, fused: bool
    ) -> Tensor:
        """The model's on view number `index`, as they bear on the images themselves."""
        return model(self(images, random, fused))

    def _draw_matrix(self, random: np.random.Generator, height: int, width: int) -> list[float]:
        angle, scale = random.uniform(-15, 15), random.uniform(0.9, 1.1)
        shift = round(random.uniform(-width, width) / 8), round(random.uniform(-height, height) / 8)
        return inverse_affine(angle, scale, shift, mirror=random.random() < 0.5 and self.flip)


class ScaledViews(Views):
    """For segmentation: each scale in turn, plain and mirrored. The logits are mapped back.

    Args:
        scales: By default those of CoTTA's authors.
    """

    def __init__(self, scales: Sequence[float] = (0.5, 0.75, 1, 1.25, 1.5, 1.75, 2)) -> None:
        super().__init__()
        self.scales = scales

    def logits(
        self, model: Model, images: Tensor, index: int, random: np.random.Generator, fused: bool
    ) -> Tensor:
        scale, mirror = self.scales[index // 2 % len(self.scales)], [3] * (index % 2)
        # A model whose stages must divide the image takes the same multiples as the image is.
        steps = [math.gcd(side, 32) for side in images.shape[2:]]
        size = [
            max(1, round(n * scale / step)) * step
            for n, step in zip(images.shape[2:], steps, strict=True)
        ]
        try:
            logits = model(F.interpolate(images, size, mode="bilinear").flip(mirror))
        except (RuntimeError, AssertionError, ValueError) as error:
            raise InputError(
                f"The model cannot take a view of {size[0]}x{size[1]}: {error}. Keep to their "
                f"own size, with {option('model.objective.augmentation.scales', [1])}."
            ) from error
        return F.interpolate(logits.flip(mirror), images.shape[2:], mode="bilinear")


def inverse_affine(angle: float, scale: float, shift: tuple[int, int], mirror: bool) -> list[float]:
    """The 2x3 matrix, row by row, from a view's pixel to the image's, both from the centre."""
    cos, sin = math.cos(math.radians(angle)) / scale, math.sin(math.radians(angle)) / scale
    right, down = shift
    side = -1 if mirror else 1
    return [side * cos, sin, -cos * right - sin * down, -side * sin, cos, sin * right - cos * down]


def warp(images: Tensor, matrix: Tensor, margin: int, padding: str) -> Tensor:
    """Resample bilinearly, onto a canvas that is `margin` pixels larger on each side."""
    height, width = images.shape[2:]
    rows, columns = (
        torch.arange(-margin, side + margin, dtype=images.dtype, device=images.device)
        - (side - 1) / 2
        for side in (height, width)
    )
    pixels = (
        columns[None, :, None] * matrix[:, 0] + rows[:, None, None] * matrix[:, 1] + matrix[:, 2]
    )
    across, down = (
        pixels[..., 0] * (2 / max(width - 1, 1)),
        pixels[..., 1] * (2 / max(height - 1, 1)),
    )
    grid = torch.stack([across, down], -1)
    # As channels of a few tall images, the batch shares the work of locating each pixel.
    stacks = math.gcd(len(images), 8)
    stacked = images.reshape(stacks, -1, height, width)
    warped = F.grid_sample(stacked, grid.expand(stacks, -1, -1, -1), "bilinear", padding, True)
    return warped.view(*images.shape[:2], *grid.shape[:2])


def blur(images: Tensor, sigma: float) -> Tensor:
    """A 5x5 Gaussian blur, which uses up the margin. Taps too small to count are left out."""
    reach = min(BLUR_REACH, math.ceil(6 * sigma) - 1)
    taps = {at: math.exp(-0.5 * (at / sigma) ** 2) for at in range(-reach, reach + 1) if at}
    for axis in (2, 3):
        side = images.shape[axis] - 2 * BLUR_REACH
        blurred = images.narrow(axis, BLUR_REACH, side)
        for index, (at, tap) in enumerate(taps.items()):
            add = blurred.add_ if index else blurred.add
            blurred = add(images.narrow(axis, BLUR_REACH + at, side), alpha=tap)
        images = blurred
    return images / (1 + sum(taps.values())) ** 2


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def brightness(images: Tensor, factor: Tensor) -> Tensor:
    return (images * factor).clamp_(0, 1)


def contrast(images: Tensor, factor: Tensor) -> Tensor:
    return torch.addcmul(_grey(images.mean((2, 3), True)) * (1 - factor), images, factor).clamp_(
        0, 1
    )


def saturation(images: Tensor, factor: Tensor) -> Tensor:
    return torch.addcmul(_grey(images) * (1 - factor), images, factor).clamp_(0, 1)


def hue(images: Tensor, turn: Tensor) -> Tensor:
    """Turn HSV's hue by up to a sixth of the circle, without leaving RGB.

    Against the hue, a channel follows a trapezoid between the pixel's least and greatest value.
    """
    low, high = images.amin(1, keepdim=True), images.amax(1, keepdim=True)
    chroma = high - low
    following, preceding = images.roll(-1, 1), images.roll(1, 1)
    # The angle from each channel's own primary to the hue, in sixths of a circle, times the chroma.
    angle = (following + preceding).sub_(images).sub_(2 * low - high)
    angle = angle.copysign_(following - preceding).addcmul_(chroma, 6 * turn).abs_()
    return (high + chroma).sub(angle).clamp_(low, high)


def gamma(images: Tensor, power: Tensor) -> Tensor:
    return images.clamp(min=1e-8).log_().mul_(power).exp_()


COLOUR_CHANGES = {
    brightness: (0.6, 1.4),
    contrast: (0.7, 1.3),
    saturation: (0.5, 1.5),
    hue: (-0.06, 0.06),
    gamma: (0.7, 1.3),
}


@cache
def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(function, dynamic=False)
