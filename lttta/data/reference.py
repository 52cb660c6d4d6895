"""The user's reference images: a few of the kind that the model works on."""

from pathlib import Path

import numpy as np
from torch import Tensor

from lttta.data.geometry import Geometry
from lttta.data.images import Unreadable
from lttta.data.listing import list_images
from lttta.data.pools import FilePool
from lttta.data.sampling import at_size
from lttta.data.survey import survey_scale
from lttta.errors import InputError

FEWEST, MOST = 16, 256


def read_reference(root: Path, geometry: Geometry, bit_depth: int | None) -> Tensor:
    """uint8 images from all over a folder, fitted like the stream's."""
    root = root.expanduser()
    try:
        names = list_images(root).names
    except InputError as error:
        raise InputError(str(error).replace("--data.root", "--model.reference")) from error
    scale = survey_scale(root, names, bit_depth)
    pool = FilePool(root, names, np.full(len(names), -1), geometry, scale=scale)
    rows = np.random.default_rng(0).permutation(len(names))[:MOST].tolist()
    images = [each for each in pool.read(rows) if not isinstance(each, Unreadable)]
    if len(images) < FEWEST:
        raise InputError(
            f"{root} has {len(images)} images that can be read. Give --model.reference a folder "
            f"of at least {FEWEST}; some dozens are better."
        )
    return at_size(images, geometry.size)
