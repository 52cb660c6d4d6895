"""Measures of a window's logits. Each compares passes over the same images; none is confidence."""

import math
from typing import NamedTuple

import numpy as np

from lttta.auto.spectra import serial_correlation
from lttta.auto.window import Window

TINY = 1e-9


class Evidence(NamedTuple):
    """Sizes are in units of the spread: the deviation of the frozen logits between images.

    Attributes:
        images: How many unrelated images every measure rests on.
        lean: The size of the frozen model's mean logits.
        survival: The share of that lean which remains upside down.
        survival_error: Its standard error.
        content: How many times more the control disturbs logits than the view does, by variance.
        view_noise: The size of the view's disturbance, against the spread of the logits in use.
        change: The size of what the stream's early statistics change.
        agreement: The share of the predictions that they leave alone.
        restored: The spread under those statistics, against the whole size of the frozen logits.
        frozen_concentration: How far the frozen model's predictions crowd into few classes.
        early_concentration: The same under the stream's early statistics.
        covers: Whether the images outnumber the classes. If not, missing ones would not show.
        in_runs: Whether neighbouring images get similar logits.
        offsets: The lean that the shift makes, under the early and the source's statistics.
    """

    images: float
    lean: float
    survival: float
    survival_error: float
    content: float
    view_noise: float
    change: float
    agreement: float
    restored: float
    frozen_concentration: float
    early_concentration: float
    covers: bool
    in_runs: bool
    offsets: np.ndarray


def weigh(window: Window) -> Evidence | None:
    """None until every kind of probe has been made twice."""
    (frozen,), (early,), (views,), (controls,) = map(
        window.of, ("frozen", "early", "view", "control")
    )
    before, after = window.of("frozen", "early")
    probes = min(len(before), len(views), len(controls))
    if probes < 2:
        return None
    lean, spread, early_spread = frozen.mean(0), _spread(frozen), _spread(early)
    size = float(np.square(lean).sum()) + TINY
    whole = math.sqrt(np.square(before).sum(1).mean()) + TINY
    run = window.spectra[window.slots]
    alike = serial_correlation(run)  # A video's frames are worth far fewer than their number.
    lost = (controls * lean).sum(1) / size
    return Evidence(
        images=min(probes, len(run) * (1 - alike) / (1 + alike)),
        lean=math.sqrt(size) / spread,
        survival=1 - float(lost.mean()),
        survival_error=float(lost.std(ddof=1)) / math.sqrt(len(lost)),
        content=(_spread(controls) / _spread(views)) ** 2,
        view_noise=_spread(views) / max(spread, early_spread),
        change=math.sqrt(np.square(after - before).sum(1).mean()) / whole,
        agreement=float((before.argmax(1) == after.argmax(1)).mean()),
        restored=_spread(after) / whole,
        frozen_concentration=concentration(frozen),
        early_concentration=concentration(early),
        covers=len(early) >= early.shape[1],
        in_runs=serial_correlation(frozen) > 2 / math.sqrt(len(frozen)),
        offsets=np.stack([early.mean(0), lean]) - controls.mean(0),
    )


def concentration(logits: np.ndarray) -> float:
    """How often two images get the same class, less what equally common classes would give."""
    count, classes = logits.shape
    times = np.bincount(logits.argmax(1))
    return float((times * (times - 1)).sum() / (count * (count - 1)) - 1 / classes)


def _spread(logits: np.ndarray) -> float:
    return math.sqrt(logits.var(0, ddof=1).sum()) + TINY
