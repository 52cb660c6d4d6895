"""The two changed copies of an image that `auto` predicts."""

from torch import Tensor
from torch.nn import functional as F

# The image itself, and its mirrored view, each have statistics of their own.
VIEWS = 2


def mirrored(images: Tensor) -> Tensor:
    """The view: flipped left to right, and smoothed by a half-pixel move. It keeps the content."""
    padded = F.pad(images.flip(3), (0, 1, 0, 1), "replicate")
    rows = padded[:, :, 1:] + padded[:, :, :-1]
    return (rows[..., 1:] + rows[..., :-1]) / 4


def upside_down(images: Tensor) -> Tensor:
    """The control: it weakens an object's content, and keeps the style."""
    return images.flip(2)
