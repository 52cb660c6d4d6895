"""From an image file, as people keep them, to RGB pixels of the size that the model takes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from lttta.core.source import Source

MOST_PIXELS = 100_000_000
# Listed, because Pillow would hand a PostScript file to an outside program.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
# By EXIF orientation. Pillow's exif_transpose also rewrites the EXIF, which odd tags make fail.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_OVERSIZED = f"larger than {MOST_PIXELS // 10**6} megapixels"


class Unreadable(Exception):
    """A file that gives no image. The message is the reason."""


@dataclass(frozen=True)
class Geometry:
    """Scales an image to cover `size` / `crop_fraction`, then keeps the centre.

    Attributes:
        size: Height and width.
        always: Whether an image that already has that size is scaled and cropped too.
    """

    size: tuple[int, int]
    crop_fraction: float = 1.0
    interpolation: str = "bilinear"
    always: bool = False

    @classmethod
    def of(cls, source: Source, always: bool) -> "Geometry":
        assert source.input_size is not None
        size = source.input_size, source.input_size
        return cls(size, source.crop_fraction, source.interpolation, always)

    def __call__(self, image: Image.Image) -> Image.Image:
        height, width = self.size
        if image.size == (width, height) and not self.always:
            return image
        # Rounded as by torchvision's Resize and CenterCrop. Only the kept part is computed.
        high, wide = (max(side, int(side / self.crop_fraction)) for side in self.size)
        if image.width * high >= image.height * wide:
            wide = high * image.width // image.height
        else:
            high = wide * image.height // image.width
        left, top = round((wide - width) / 2), round((high - height) / 2)
        box = (
            left * image.width / wide,
            top * image.height / high,
            (left + width) * image.width / wide,
            (top + height) * image.height / high,
        )
        return image.resize((width, height), Image.Resampling[self.interpolation.upper()], box)

    def __str__(self) -> str:
        height, width = self.size
        if not self.always:
            return f"{height}x{width}; any other size is scaled and centre-cropped"
        scaled = max(height, int(height / self.crop_fraction))
        return f"resized to {scaled} ({self.interpolation}), centre-cropped to {height}x{width}"


def read_image(path: Path) -> Image.Image:
    """Upright RGB. Transparent parts are white, and an animation gives its first frame."""
    with _opened(path) as image:
        image.load()
        if (orientation := _orientation(image)) in _UPRIGHT:
            image = image.transpose(_UPRIGHT[orientation])
        if image.mode.startswith(("I", "F")):
            return _to_eight_bits(image).convert("RGB")
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        return image.convert("RGB")


def read_size(path: Path) -> tuple[int, int]:
    """Height and width when upright."""
    with _opened(path) as image:
        return image.size if _orientation(image) in (5, 6, 7, 8) else (image.height, image.width)


def _orientation(image: Image.Image) -> int:
    """1 for a TIFF, which Pillow turns upright itself."""
    return 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Odd metadata, and Pillow's own size limit.
            with Image.open(path, formats=FORMATS) as image:
                if image.width * image.height > MOST_PIXELS:
                    raise Unreadable(_OVERSIZED)
                yield image
    except Image.DecompressionBombError as error:
        raise Unreadable(_OVERSIZED) from error
    except UnidentifiedImageError as error:
        raise Unreadable("damaged, or not in a supported image format") from error
    except Exception as error:  # Decoders raise many kinds, and one file must not end a run.
        raise Unreadable(getattr(error, "strerror", None) or str(error) or repr(error)) from error


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale by the type's range. Pillow's own conversion clips, which turns 16-bit grey white."""
    values = np.asarray(image, dtype=np.float32)
    white = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise Unreadable(f"pixel values lie outside 0 to {white}")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
