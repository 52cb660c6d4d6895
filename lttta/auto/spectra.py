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
# From this side on, an image has frequencies to spare.
LARGE = 96


def spectra(images: Tensor, quick: bool = False) -> Tensor:
    """Each image's log power in rings of frequency, and its mean colour.

    If `quick`, a large image gives every second frequency alone, for a quarter of the work.
    """
    colours = images.mean((2, 3), True)
    if quick and min(images.shape[2:]) >= LARGE:
        tapered = _folded(images).sub_(colours).div_(2)
    else:
        tapered = (images - colours).mul_(_window(*images.shape[2:], images.dtype, images.device))
    waves = torch.view_as_real(torch.fft.rfft2(tapered, norm="ortho"))
    power = waves.square_().mean(1).flatten(1)
    power = power @ _rings(*tapered.shape[2:], images.dtype, images.device)
    return torch.cat([power.add_(1e-7).log_(), colours.flatten(1)], 1).float()


def flatness(images: Tensor, quick: bool = False) -> Tensor:
    """The log ratio of fine detail's geometric mean to its root mean square.

    Blocks and dead pixels put their detail into a few places, and noise spreads it evenly. Their
    spectra can be the same. If `quick`, a large image gives every fifth row alone.
    """
    step = 5 if quick and min(images.shape[2:]) >= LARGE else 1
    detail = (images[:, 1, 1::step] - images[:, 1, :-1:step]).diff(dim=2)
    detail = detail.abs_().flatten(1).add_(HALF_LEVEL)
    return (detail.log().mean(1) - detail.square_().mean(1).log_() / 2).float().nan_to_num_()


def _folded(images: Tensor) -> Tensor:
    """The sum of a windowed image's quarters, whose transform is the image's at even frequencies.

    The halves of a Hann window add up to 1, so that is a cross-fade.
    """
    for axis in (2, 3):
        half = images.shape[axis] // 2
        fade = _hann(2 * half, images.dtype, images.device)[:half]
        first, second = images.narrow(axis, 0, half), images.narrow(axis, half, half)
        images = second.lerp(first, fade[:, None] if axis == 2 else fade)
    return images


@lru_cache(8)
def _hann(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.hann_window(length + 2, False, dtype=torch.float32)[1:-1].to(device, dtype)


@lru_cache(4)
def _window(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return _hann(height, dtype, device)[:, None] * _hann(width, dtype, device)


@lru_cache(4)
def _rings(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    # Some frequencies lie on a ring's edge, where the default dtype's rounding would place them.
    fixed = torch.float32
    rows, columns = torch.fft.fftfreq(height, dtype=fixed), torch.fft.rfftfreq(width, dtype=fixed)
    radius = torch.hypot(rows[:, None], columns)
    band = (radius.flatten() * 2**0.5 * RINGS).long().clamp(max=RINGS - 1)
    rings = F.normalize(F.one_hot(band, RINGS).float(), p=1, dim=0)
    return rings.repeat_interleave(2, 0).to(device, dtype)  # For real and imaginary parts.


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The mean squared difference between every pair of spectra."""
    # By `einsum`, since the threads of NumPy's products would compete with torch's.
    columns = np.ascontiguousarray(second.T)
    squares = np.einsum("ij,ij->i", first, first)[:, None] + np.einsum("ij,ij->j", columns, columns)
    squares -= np.einsum("ik,kj->ij", 2 * first, columns)
    return np.maximum(squares, 0, out=squares) / RINGS


def change_point(run: np.ndarray, least_t: float) -> int:
    """Where the spectra split best by Student's t, if it reaches `least_t`. Otherwise 0."""
    # Neighbouring rings' differences are free of each image's own contrast.
    columns = run.T.copy()
    columns[1:RINGS] -= run.T[: RINGS - 1]
    return best_split(columns.T, least_t)


def best_split(rows: np.ndarray, least_t: float) -> int:
    """The same for any columns whose deviations are about 1."""
    count = len(rows)
    if count < 4 * SHORTEST_SIDE:
        return 0
    columns = rows.T.astype(np.float64, "C")
    columns -= columns.sum(1, keepdims=True) / count
    before = np.arange(SHORTEST_SIDE, count - SHORTEST_SIDE + 1)
    between = np.square(columns.cumsum(1)[:, SHORTEST_SIDE - 1 : -SHORTEST_SIDE])
    between *= count / (before * (count - before))
    # In each column, t is greatest where the most lies between the two sides.
    most = between.max(1)
    t_squared = most / ((np.square(columns).sum(1) - most) / (count - 2) + 1e-3)
    column = t_squared.argmax()
    return int(before[between[column].argmax()]) if t_squared[column] > least_t**2 else 0


def serial_correlation(run: np.ndarray) -> float:
    """How far each row resembles the one before it, from 0 to 1."""
    centred = run - run.mean(0)
    return max(0, float((centred[1:] * centred[:-1]).sum() / (np.square(centred).sum() + 1e-9)))
