"""Images of over 8 bits, whose files do not say what part of their type's range they use."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from lttta.errors import InputError

FULL = 2**16 - 1
USUAL_DEPTHS = (8, 10, 12, 14, 15, 16, 32)
# Hot and dead pixels lie outside these percentiles, and resampling overshoots by this share.
PERCENTILES, OVERSHOOT = (1, 99), 0.05
# A stream fills 16 bits if some image passes half the range, and most pass an eighth of it.
BRIGHT, DIM, MOST = FULL / 2, FULL / 8, 0.75


class Levels(NamedTuple):
    """An image's darkest and brightest values, but for a few pixels."""

    low: float
    high: float
    kind: str  # "integer", "float" or "colour"


class Scale(NamedTuple):
    """The value that is white, in files of integers and in files of floats."""

    white: float
    float_white: float


def is_deep(image: Image.Image) -> bool:
    """Asked before loading: Pillow reads 16-bit colour as 8-bit, and then forgets."""
    stored = " ".join(str(tile.args) for tile in getattr(image, "tile", ()))
    return _is_grey(image) or bool(re.search(r";16[BLN]|'RGB', 65535", stored))


def levels_of(image: Image.Image) -> Levels:
    if not _is_grey(image):  # Pillow has kept the upper byte.
        low, high = 257 * np.percentile(np.asarray(image.convert("RGB")), PERCENTILES)
        return Levels(float(low), float(high), "colour")
    low, high = np.percentile(np.asarray(image), PERCENTILES)
    return Levels(float(low), float(high), "float" if image.mode == "F" else "integer")


def choose_scale(sample: Sequence[Levels], bit_depth: int | None) -> Scale:
    """One scale for a whole stream. Floats up to 1 count as shares of the 16-bit range."""
    floats = [each.high for each in sample if each.kind == "float"]
    unit = FULL if max(floats, default=0) <= 1 + OVERSHOOT else 1
    units = np.array([unit if each.kind == "float" else 1 for each in sample])
    lows, highs = (units * [each[end] for each in sample] for end in (0, 1))
    white = FULL if bit_depth is None else 2**bit_depth - 1
    fits = not sample or highs.max() <= white * (1 + OVERSHOOT)
    if fits and bit_depth is None:
        fits = (
            highs.max() > BRIGHT and np.mean(highs > DIM) >= MOST and np.ptp([*lows, *highs]) > DIM
        )
    colour = any(each.kind == "colour" for each in sample)
    if fits and (white == FULL or not colour):
        return Scale(white, white / unit)
    likely = next((bits for bits in USUAL_DEPTHS if highs.max() < 2**bits), USUAL_DEPTHS[-1])
    remedy = f"Give the camera's bit depth, as in --data.bit_depth {likely}, whose top is white."
    if colour or likely == 16:
        remedy = "If 65,535 is white in all, give --data.bit_depth 16. If not, rescale the files."
    raise InputError(
        f"The images have a bit depth of over 8, and their values lie from {lows.min():,.0f} to "
        f"{highs.max():,.0f}; in the darkest they reach {highs.min():,.0f}. {remedy}"
    )


def to_eight_bits(image: Image.Image, scale: Scale | None) -> Image.Image:
    """Pillow's own conversion clips, which turns 16-bit grey white."""
    levels = levels_of(image)
    scale = scale or choose_scale([levels], None)  # One that the survey of the stream missed.
    white = scale.float_white if levels.kind == "float" else scale.white
    if not (levels.low >= -OVERSHOOT * white and levels.high <= (1 + OVERSHOOT) * white):
        raise ValueError(f"pixel values lie outside 0 to {white:g}")
    if levels.kind == "colour":
        return image
    values = np.asarray(image, dtype=np.float32) * np.float32(255 / white)
    return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))


def _is_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))
