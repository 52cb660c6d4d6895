"""From an image file, as people keep them, to upright RGB pixels."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

MOST_PIXELS = 100_000_000
FULL_DEPTH = 16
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


def read_image(path: Path, bit_depth: int | None = None) -> Image.Image:
    """Upright RGB. Transparent parts are white, and an animation gives its first frame."""
    with _opened(path) as image:
        deep = _is_deep(image)
        image.load()
        if (orientation := _orientation(image)) in _UPRIGHT:
            image = image.transpose(_UPRIGHT[orientation])
        if deep:
            image = _to_eight_bits(image, bit_depth)
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
        return image.convert("RGB")


def read_size(path: Path) -> tuple[int, int]:
    """Height and width when upright."""
    with _opened(path) as image:
        return image.size if _orientation(image) in (5, 6, 7, 8) else (image.height, image.width)


def read_bits(path: Path) -> int | None:
    """How many bits the values of an image of over 8 bits fill. None for any other."""
    with _opened(path) as image:
        return _bits_used(image) if _is_deep(image) else None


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
    except MemoryError:  # No fault of the file's.
        raise
    except Exception as error:  # Decoders raise many kinds, and one file must not end a run.
        raise Unreadable(getattr(error, "strerror", None) or str(error) or repr(error)) from error


def _is_deep(image: Image.Image) -> bool:
    """Asked before loading: Pillow reads 16-bit colour as 8-bit, and then forgets."""
    stored = (str(tile.args) for tile in getattr(image, "tile", ()))
    return image.mode.startswith(("I", "F")) or any(re.search(";16[BLN]", each) for each in stored)


def _bits_used(image: Image.Image) -> int:
    """Floats up to 1 use their whole range. Of 16-bit colour, Pillow keeps the upper byte."""
    if not image.mode.startswith(("I", "F")):
        return 8 + int(np.asarray(image.convert("RGB")).max()).bit_length()
    peak = float(np.asarray(image).max())
    return FULL_DEPTH if image.mode == "F" and peak <= 1 else max(1, int(peak).bit_length())


def _to_eight_bits(image: Image.Image, bit_depth: int | None) -> Image.Image:
    """Pillow's own conversion clips, which turns 16-bit grey white."""
    if bit_depth is None and (bits := _bits_used(image)) != FULL_DEPTH:
        raise Unreadable(f"its values fill {bits} bits: give --data.bit_depth")
    bit_depth = bit_depth or FULL_DEPTH
    if not image.mode.startswith(("I", "F")):
        if bit_depth != FULL_DEPTH:
            raise Unreadable("16-bit colour is read only at its full range: rescale it")
        return image
    values = np.asarray(image, dtype=np.float32)
    white = 1 if image.mode == "F" and bit_depth == FULL_DEPTH else 2**bit_depth - 1
    if not (values.min() >= 0 and values.max() <= white):
        raise Unreadable(f"pixel values lie outside 0 to {white}")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
