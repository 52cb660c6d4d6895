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
# Values fill 16 bits if the brightest image passes half the range, the darkest passes 12 bits, and
# together they span a third of it.
BRIGHT, DIM, SPAN = FULL / 2, 2**12, FULL / 3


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
    low, high = np.nanpercentile(np.asarray(image), PERCENTILES)
    return Levels(float(low), float(high), "float" if image.mode == "F" else "integer")


def choose_scale(sample: Sequence[Levels], bit_depth: int | None) -> Scale:
    """One scale for a whole stream. Floats up to 1 count as shares of the 16-bit range."""
    floats = [each.high for each in sample if each.kind == "float"]
    unit = FULL if max(floats, default=0) <= 1 + OVERSHOOT else 1
    white = FULL if bit_depth is None else 2**bit_depth - 1
    if not sample:
        return Scale(white, white / unit)
    units = np.array([unit if each.kind == "float" else 1 for each in sample])
    lows, highs = (units * [each[end] for each in sample] for end in (0, 1))
    within = lows.min() >= -OVERSHOOT * white and highs.max() <= (1 + OVERSHOOT) * white
    colour = any(each.kind == "colour" for each in sample)
    if bit_depth is not None:
        # More than 16 bits is what the file's type has, not what a camera gives.
        plausible = white == FULL or not colour and (white < FULL or highs.max() > FULL)
    elif len(floats) == len(sample) and unit == FULL:
        plausible = highs.max() > DIM  # Floats are nearly always meant to reach 1.
    else:
        plausible = highs.max() > BRIGHT and highs.min() > DIM and highs.max() - lows.min() > SPAN
    if within and plausible:
        return Scale(white, white / unit)

    likely = next((bits for bits in USUAL_DEPTHS if highs.max() < 2**bits), USUAL_DEPTHS[-1])
    remedy = "If they use their type's whole range, give --data.bit_depth 16."
    if colour or likely == 16 or lows.min() < 0:
        remedy += " If not, rescale the files."
    else:
        remedy = f"Give the camera's bit depth, as in --data.bit_depth {likely}. {remedy}"
    tops = sorted(each.high for each in sample)
    raise InputError(
        f"The images have a bit depth of over 8, and their values lie from "
        f"{min(each.low for each in sample):.5g} to {tops[-1]:.5g}; in the darkest they reach "
        f"{tops[0]:.5g}. {remedy}"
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
    return Image.fromarray(np.rint(np.nan_to_num(values)).clip(0, 255).astype(np.uint8))


def _is_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))
