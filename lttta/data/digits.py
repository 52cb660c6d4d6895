"""The quickstart's data: 1,797 real handwritten digits, credited in digits_credit.txt."""

from importlib.resources import files

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

DOMAINS = ("gaussian_noise", "impulse_noise", "blur", "contrast", "brightness", "fog")
SIDE = 16
TRAINING = 1000


def training_set() -> tuple[Tensor, Tensor]:
    """The first 1,000 digits: uint8 images (N, 3, 16, 16) and int64 labels."""
    images, labels = _load()
    return _as_rgb(images[:TRAINING]), labels[:TRAINING]


def stream_set(domain: str, severity: int) -> tuple[Tensor, Tensor]:
    """The other 797, "clean" or corrupted. As in a stored benchmark, the noise never changes."""
    images, labels = _load()
    images = images[TRAINING:]
    if domain != "clean":
        generator = torch.Generator().manual_seed(10 * DOMAINS.index(domain) + severity)
        images = _corrupt(images, domain, severity / 5, generator)
    return _as_rgb(images), labels[TRAINING:]


def _load() -> tuple[Tensor, Tensor]:
    with (files("lttta.data") / "digits.npz").open("rb") as file, np.load(file) as stored:
        images, labels = torch.from_numpy(stored["images"]), torch.from_numpy(stored["labels"])
    return F.interpolate(images[:, None] / 16, SIDE, mode="bilinear"), labels.long()


def _as_rgb(images: Tensor) -> Tensor:
    return (images.clamp(0, 1) * 255).round().to(torch.uint8).repeat(1, 3, 1, 1)


def _corrupt(images: Tensor, domain: str, strength: float, generator: torch.Generator) -> Tensor:
    if domain == "gaussian_noise":
        return images + 0.15 * strength * torch.randn(images.shape, generator=generator)
    if domain == "impulse_noise":
        hit, white = torch.rand(2, *images.shape, generator=generator)
        return torch.where(hit < 0.05 * strength, white.round(), images)
    if domain == "blur":
        return images.lerp(F.avg_pool2d(images, 5, stride=1, padding=2), strength)
    if domain == "contrast":
        return images.lerp(images.mean((2, 3), keepdim=True), 0.6 * strength)
    if domain == "brightness":
        return images + 0.3 * strength
    cloud = torch.rand(len(images), 1, 3, 3, generator=generator)
    return images.lerp(F.interpolate(cloud, SIDE, mode="bilinear"), 0.4 * strength)
