"""A few fixed views of an image, and the vote that each one earns."""

import torch
from torch import Tensor
from torch.nn import functional as F

from lttta.auto.fading import doubt, fade, ramp

# Mirrored or not; the move right and down, in 32nds of the side; and whether half a pixel is added,
# which smooths.
VIEWS = ((False, 0, 0, False), (True, 0, 0, True), (False, 1, -2, True), (True, -2, 1, False))
# The frozen model's second view, since smoothing is a shift to it.
SHARP_MIRROR = VIEWS[3]
# Over how many images the views' disagreements fade.
WINDOW = 500
# A view loses its vote between these multiples of the disagreement that is to be expected.
DISSENT = (1.4, 2.0)


def view(images: Tensor, mirror: bool, right: int, down: int, smooth: bool) -> Tensor:
    """Move the images, repeating their edges."""
    height, width = images.shape[2:]
    right, down = round(right * width / 32), round(down * height / 32)
    images = images.flip(3) if mirror else images
    images = F.pad(images, (right, smooth - right, down, smooth - down), "replicate")
    if not smooth:
        return images
    rows = images[:, :, 1:] + images[:, :, :-1]
    return (rows[..., 1:] + rows[..., :-1]) / 4


def vote(logits: Tensor, dissent: Tensor) -> Tensor:
    """Each view's weight. One that changes the class, like a mirrored digit, gets none.

    Args:
        logits: As (views, images, classes).
        dissent: Fading sums, updated in place: of images, of the disagreement that doubt explains,
            then of each view's.
    """
    predicted = logits.argmax(2)
    explained = 1 - (1 - doubt(logits[0])) ** 2
    fade(dissent, WINDOW, torch.cat([explained[None], predicted != predicted[0]]))
    images, by_doubt, by_view = dissent[0], dissent[1:2], dissent[2:]
    # Sure models often change their minds for the better. So doubt is a strict measure only for a
    # view that has no rival to be held against.
    expected = torch.cat([by_doubt * (2 if len(logits) > 2 else 1), by_view[1:]]).min()
    slack = 0.02 * images + 1
    return 1 - ramp((by_view + slack) / (expected + slack), DISSENT)


def average(logits: Tensor, votes: Tensor) -> Tensor:
    votes = votes[: len(logits), None, None]
    return (logits * votes).sum(0) / votes.sum()
