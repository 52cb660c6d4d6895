"""Corruptions made on the fly, for a stress test on the user's own images.

They are in the spirit of Hendrycks and Dietterich (2019), but are not their generator. They act on
the image at the model's size, and lengths are shares of its shorter side.
"""

import hashlib
import io
from collections.abc import Callable, Iterator

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageEnhance, ImageFilter

from lttta.data.images import Unreadable
from lttta.data.pools import Pool

BILINEAR = Image.Resampling.BILINEAR


def _image(values: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(values.clip(0, 1) * 255).astype(np.uint8))


def _values(image: Image.Image) -> np.ndarray:
    return np.asarray(image, np.float32) / 255


def gaussian_noise(image: Image.Image, deviation: float, rng: Generator) -> Image.Image:
    values = _values(image)
    return _image(values + deviation * rng.standard_normal(values.shape, np.float32))


def shot_noise(image: Image.Image, photons: float, rng: Generator) -> Image.Image:
    return _image(rng.poisson(_values(image) * photons) / photons)


def impulse_noise(image: Image.Image, share: float, rng: Generator) -> Image.Image:
    values = _values(image)
    draw = rng.random(values.shape, np.float32)
    return _image(np.where(draw < share, draw < share / 2, values))


def gaussian_blur(image: Image.Image, deviation: float, rng: Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(deviation * min(image.size)))


def motion_blur(image: Image.Image, length: float, rng: Generator) -> Image.Image:
    reach, angle = length * min(image.size) / 2, rng.uniform(0, np.pi)
    pad = int(reach) + 1
    padded = np.pad(_values(image), ((pad, pad), (pad, pad), (0, 0)), mode="edge")
    steps = np.linspace(-reach, reach, 2 * pad + 1)
    corners = pad + np.rint(np.outer(steps, (np.sin(angle), np.cos(angle)))).astype(int)
    total = sum(padded[y : y + image.height, x : x + image.width] for y, x in corners)
    return _image(np.asarray(total) / len(steps))


def zoom_blur(image: Image.Image, zoom: float, rng: Generator) -> Image.Image:
    width, height = image.size
    boxes = [(m * width, m * height, (1 - m) * width, (1 - m) * height) for m in _margins(zoom)]
    return _image(np.mean([_values(image.resize(image.size, BILINEAR, b)) for b in boxes], axis=0))


def _margins(zoom: float) -> np.ndarray:
    return np.linspace(0, (1 - 1 / zoom) / 2, 8)


def fog(image: Image.Image, density: float, rng: Generator) -> Image.Image:
    """A grey veil, whose thickness is smooth noise at three scales."""
    layers = [Image.fromarray(rng.random((n, n), np.float32)) for n in (3, 6, 12)]
    cloud = np.average([layer.resize(image.size, BILINEAR) for layer in layers], 0, (4, 2, 1))
    veil = (density * (0.6 + 0.8 * cloud)).clip(0, 0.95)[..., None]
    return _image(_values(image) * (1 - veil) + 0.8 * veil)


def brightness(image: Image.Image, added: float, rng: Generator) -> Image.Image:
    return _image(_values(image) + added)


def low_light(image: Image.Image, factor: float, rng: Generator) -> Image.Image:
    return gaussian_noise(ImageEnhance.Brightness(image).enhance(factor), 0.01, rng)


def contrast(image: Image.Image, factor: float, rng: Generator) -> Image.Image:
    return ImageEnhance.Contrast(image).enhance(factor)


def saturate(image: Image.Image, factor: float, rng: Generator) -> Image.Image:
    return ImageEnhance.Color(image).enhance(factor)


def pixelate(image: Image.Image, factor: float, rng: Generator) -> Image.Image:
    small = max(1, round(image.width * factor)), max(1, round(image.height * factor))
    return image.resize(small, Image.Resampling.BOX).resize(image.size, Image.Resampling.NEAREST)


def jpeg_compression(image: Image.Image, quality: float, rng: Generator) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=int(quality))
    return Image.open(file)


Corruption = Callable[[Image.Image, float, Generator], Image.Image]
# Each with its strength at severities 1 to 5.
CORRUPTIONS: dict[str, tuple[Corruption, tuple[float, ...]]] = {
    "gaussian_noise": (gaussian_noise, (0.03, 0.06, 0.09, 0.13, 0.18)),
    "shot_noise": (shot_noise, (400, 120, 55, 28, 15)),
    "impulse_noise": (impulse_noise, (0.01, 0.025, 0.05, 0.08, 0.12)),
    "gaussian_blur": (gaussian_blur, (0.008, 0.013, 0.018, 0.024, 0.03)),
    "motion_blur": (motion_blur, (0.05, 0.08, 0.11, 0.15, 0.2)),
    "zoom_blur": (zoom_blur, (1.08, 1.14, 1.2, 1.27, 1.35)),
    "fog": (fog, (0.25, 0.4, 0.52, 0.64, 0.75)),
    "brightness": (brightness, (0.1, 0.2, 0.3, 0.4, 0.5)),
    "low_light": (low_light, (0.6, 0.45, 0.3, 0.2, 0.12)),
    "contrast": (contrast, (0.6, 0.45, 0.3, 0.2, 0.12)),
    "saturate": (saturate, (1.5, 2.2, 3, 4.5, 7)),
    "pixelate": (pixelate, (0.8, 0.65, 0.5, 0.4, 0.3)),
    "jpeg_compression": (jpeg_compression, (60, 40, 25, 15, 8)),
}


class CorruptedPool(Pool):
    """The noise comes from each image's path, so no seed, order or worker changes its pixels."""

    decodes = True

    def __init__(self, clean: Pool, name: str, severity: int) -> None:
        self.clean, self.name, self.severity = clean, name, severity
        self.labels, self.geometry = clean.labels, clean.geometry

    def read(self, rows: list[int]) -> list[np.ndarray | Unreadable]:
        return [
            pixels if isinstance(pixels, Unreadable) else self._corrupt(pixels, row)
            for row, pixels in zip(rows, self.clean.read(rows), strict=True)
        ]

    def _corrupt(self, pixels: np.ndarray, row: int) -> np.ndarray:
        key = hashlib.sha256(f"{self.name}/{self.severity}/{self.path(row)}".encode()).digest()
        rng = np.random.default_rng(int.from_bytes(key, "little"))
        corrupt, strengths = CORRUPTIONS[self.name]
        return np.asarray(corrupt(Image.fromarray(pixels), strengths[self.severity - 1], rng))

    def path(self, row: int) -> str:
        return self.clean.path(row)

    def targets(self, rows: list[int]) -> np.ndarray:
        return self.clean.targets(rows)

    def mask(self, row: int) -> np.ndarray | None:
        return self.clean.mask(row)

    def own_size(self, row: int) -> tuple[int, int]:
        return self.clean.own_size(row)

    def time(self, row: int) -> float | None:
        return self.clean.time(row)

    def identify(self, rows: np.ndarray) -> Iterator[bytes]:
        return self.clean.identify(rows)
