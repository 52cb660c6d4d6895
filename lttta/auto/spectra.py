"""Images' power spectra, which show a shift more than a class, and changes in a run of them."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

RINGS = 8
# A spectrum ends in the three mean colours, which are the power at no frequency.
BANDS = RINGS + 3
# A mean and a variance need a few images on each side of a change.
SHORTEST_SIDE = 4
HALF_LEVEL = 0.5 / 255


def spectra(images: Tensor) -> Tensor:
    """Each image's log power in rings of frequency, and its mean colour."""
    window, rings = _window_and_rings(*images.shape[2:], images.dtype, images.device)
    colours = images.mean((2, 3), True)
    waves = torch.view_as_real(torch.fft.rfft2((images - colours).mul_(window), norm="ortho"))
    power = waves.square_().mean(1).flatten(1)
    return torch.cat([(power @ rings + 1e-7).log(), colours.flatten(1)], 1).float()


def flatness(images: Tensor) -> Tensor:
    """The log ratio of fine detail's geometric mean to its root mean square.

    Blocks and dead pixels put their detail into a few places, and noise spreads it evenly. Their
    spectra can be the same.
    """
    detail = images[:, 1].diff(dim=1).diff(dim=2).abs_().flatten(1).add_(HALF_LEVEL)
    return (detail.log().mean(1) - detail.square().mean(1).log() / 2).float().nan_to_num()


@lru_cache(4)
def _window_and_rings(
    height: int, width: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor]:
    # Some frequencies lie on a ring's edge, where the default dtype's rounding would place them.
    fixed = torch.float32
    down, across = (torch.hann_window(n + 2, False, dtype=fixed)[1:-1] for n in (height, width))
    rows, columns = torch.fft.fftfreq(height, dtype=fixed), torch.fft.rfftfreq(width, dtype=fixed)
    radius = torch.hypot(rows[:, None], columns)
    band = (radius.flatten() * 2**0.5 * RINGS).long().clamp(max=RINGS - 1)
    rings = F.normalize(F.one_hot(band, RINGS).float(), p=1, dim=0)
    rings = rings.repeat_interleave(2, 0)  # For the real and the imaginary parts.
    return (down[:, None] * across).to(device, dtype), rings.to(device, dtype)


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The mean squared difference between every pair of spectra."""
    squares = np.einsum("ij,ij->i", first, first)[:, None] + np.einsum("ij,ij->i", second, second)
    return np.maximum(squares - 2 * np.einsum("ik,jk->ij", first, second), 0) / RINGS


def change_point(run: np.ndarray, least_t: float) -> int:
    """Where the spectra split best by Student's t, if it reaches `least_t`. Otherwise 0."""
    # Neighbouring rings' differences are free of each image's own contrast.
    return best_split(np.hstack([np.diff(run[:, :RINGS], prepend=0), run[:, RINGS:]]), least_t)


def best_split(rows: np.ndarray, least_t: float) -> int:
    """The same for any columns whose deviations are about 1."""
    count = len(rows)
    if count < 4 * SHORTEST_SIDE:
        return 0
    features = rows - rows.mean(0, dtype=np.float64)
    before = np.arange(SHORTEST_SIDE, count - SHORTEST_SIDE + 1)
    between = features.cumsum(0)[before - 1] ** 2 * (count / (before * (count - before)))[:, None]
    within = (np.square(features).sum(0) - between) / (count - 2)
    t_squared = (between / (within + 1e-3)).max(1)
    return int(before[t_squared.argmax()]) if t_squared.max() > least_t**2 else 0


def serial_correlation(run: np.ndarray) -> float:
    """How far each row resembles the one before it, from 0 to 1."""
    centred = run - run.mean(0)
    return max(0, float((centred[1:] * centred[:-1]).sum() / (np.square(centred).sum() + 1e-9)))
