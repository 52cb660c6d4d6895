"""From an image file, as people keep them, to upright RGB pixels."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, UnidentifiedImageError

from lttta.data.depth import Levels, Scale, is_deep, levels_of, to_eight_bits

MOST_PIXELS = 100_000_000
# Listed, because Pillow would hand a PostScript file to an outside program.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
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

register_heif_opener()


class Unreadable(Exception):
    """A file that gives no image. The message is the reason."""


def read_image(path: Path, scale: Scale | None = None) -> Image.Image:
    """Upright RGB. Transparent parts are white, and an animation gives its first frame."""
    with _opened(path) as image:
        return upright_rgb(image, scale)


def upright_rgb(image: Image.Image, scale: Scale | None = None) -> Image.Image:
    deep = is_deep(image)
    image.load()
    if (orientation := _orientation(image)) in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    if deep:
        image = to_eight_bits(image, scale)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")


def read_ids(path: Path, binary: bool) -> np.ndarray:
    """A mask's values: its grey levels, or its palette's indices."""
    with _opened(path) as image:
        values = np.asarray(image)
        if image.format == "JPEG" and values.any() and not (binary and values.max() > 127):
            raise Unreadable("JPEG changes class ids. Save the original mask as a PNG")
        if binary and image.mode == "P" and (image.getpalette() or [])[:6] == [255] * 3 + [0] * 3:
            raise Unreadable("its index 0 is white, so either could be the object. Save it as grey")
    if values.ndim == 3 and values.shape[2] > 2 and np.ptp(values[..., :3], axis=2).any():
        raise Unreadable("it holds colours. Save it as a grey or palette PNG of class ids")
    return values[..., 0] if values.ndim == 3 else values


def read_size(path: Path) -> tuple[int, int]:
    """Height and width when upright."""
    with _opened(path) as image:
        return image.size if _orientation(image) in (5, 6, 7, 8) else (image.height, image.width)


def read_levels(path: Path) -> Levels | None:
    """The range of an image of over 8 bits. None for any other."""
    with _opened(path) as image:
        return levels_of(image) if is_deep(image) else None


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
