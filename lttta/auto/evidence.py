"""Measures of a window's logits. Each compares passes over the same images; none is confidence."""

import math
from typing import NamedTuple

import numpy as np

from lttta.auto.spectra import serial_correlation
from lttta.auto.window import Window

TINY = 1e-9
# A softmax of logits at this deviation is a prediction that few images measure less noisily.
SOFT_DEVIATION = 4


class Evidence(NamedTuple):
    """The spread is the deviation of logits between images. docs/auto.md has the equations.

    Attributes:
        probes: How many images every measure rests on.
        images: How many unrelated ones those are worth.
        covers: Whether the images outnumber the classes. If not, missing ones would not show.
        lean: The size of the frozen model's mean logits, against their spread.
        early_lean: The same under the stream's early statistics.
        median_lean: The frozen model's, by medians, which a mix of classes moves far less.
        survival: The share of the frozen model's lean which remains upside down.
        deepening: How much more the controls crowd into the images' classes than the images do.
        sharpening: How much more their logits single out one class.
        crowding: How far the frozen predictions still crowd once the controls' mean is subtracted.
        blurring: The logarithm of how far upside down narrows the differences between images.
        peak: How far each image's difference from the mean singles out one class.
        frozen_peak: The same for the frozen logits, as they are.
        symmetry: The share of the differences between images that remains upside down.
        view_noise: The view's disturbance, against the spread.
        change: What the stream's early statistics change, against the size of the frozen logits.
        restored: The spread under those statistics, against the same. The view's, if it is wider.
        benefit: How far those statistics raise the peak and lower the lean.
        late_benefit: The same for statistics in all norms. NaN until a quarter window had them.
        agreement: The share of the predictions that those statistics leave alone.
        frozen_concentration: How far the frozen model's predictions crowd into few classes.
        early_concentration: The same under the stream's early statistics.
        serial: Whether neighbouring images get similar logits.
        repeats: Whether the predictions come in runs of a class.
        reference_distance: From the reference's spectra, in its deviations. NaN with none.
        distance: How far the images lie from the source's statistics, against their own spread.
        score: What a `Score` makes of the rest.
        lasting_score: Its mean over a longer time, which is worth `windows` windows.
    """

    classes: int
    probes: int
    images: float
    covers: bool
    lean: float
    early_lean: float
    median_lean: float
    survival: float
    deepening: float
    sharpening: float
    crowding: float
    blurring: float
    peak: float
    frozen_peak: float
    symmetry: float
    change: float
    restored: float
    benefit: float
    late_benefit: float
    agreement: float
    frozen_concentration: float
    early_concentration: float
    serial: bool
    view_noise: float = 0
    repeats: bool = False
    reference_distance: float = math.nan
    distance: float = 0
    score: float = 0
    lasting_score: float = math.inf
    windows: float = 1


def weigh(window: Window) -> Evidence | None:
    """None until two images have had each probe. Views sharpen it, where there are any."""
    (frozen,), (early,) = window.of("frozen"), window.of("early")
    before, after = window.of("frozen", "early")
    upright, lost = window.of("frozen", "control")
    probes, classes, turned = min(len(before), len(upright)), frozen.shape[1], upright - lost
    if probes < 2:
        return None
    run = window.spectra[window.slots]
    alike = serial_correlation(run)  # A video's frames are worth far fewer than their number.
    # Medians, since a few images of other classes would pass for a wide spread.
    restored = np.median(_lengths(_about_mean(after))) / np.median(_lengths(before))
    plain, late = window.of("frozen", "late")
    found = Evidence(
        classes=classes,
        probes=probes,
        images=min(probes, len(run) * (1 - alike) / (1 + alike)),
        covers=len(early) >= classes,
        lean=_lean(frozen),
        early_lean=_lean(early),
        median_lean=float(np.median(frozen, 0).std()) * math.sqrt(classes) / _spread(frozen),
        survival=_slope(turned.mean(0), upright.mean(0)),
        deepening=_deepening(upright, turned),
        sharpening=_skewness(turned) - _skewness(upright),
        crowding=_crowding(_about_mean(frozen) + lost.mean(0)),
        blurring=math.log(_mean_distance(upright) / _mean_distance(turned)),
        symmetry=_slope(_about_mean(turned), _about_mean(upright)),
        peak=_peak(early),
        frozen_peak=_skewness(frozen),
        change=_size(after - before) / _size(before),
        restored=float(restored),
        benefit=_benefit(before, after),
        late_benefit=_benefit(plain, late) if 4 * len(late) >= window.size else math.nan,
        agreement=float((before.argmax(1) == after.argmax(1)).mean()),
        frozen_concentration=concentration(frozen),
        early_concentration=concentration(early),
        serial=serial_correlation(frozen) > 2 / math.sqrt(len(frozen)),
    )
    seen, moved = window.of("early", "view")
    if len(seen) < 2:
        return found
    return found._replace(
        peak=found.peak + _peak(seen - moved / 2) - _peak(seen),
        # Smoothing alone undoes some shifts, and then the view is what brings the classes back.
        restored=found.restored * max(1, _spread(seen - moved) / _spread(seen)),
        view_noise=_spread(moved) / max(_spread(frozen), _spread(early)),
    )


def concentration(logits: np.ndarray) -> float:
    """How often two images get the same class, less what equally common classes would give."""
    count, classes = logits.shape
    times = np.bincount(logits.argmax(1))
    return float((times * (times - 1)).sum() / (count * (count - 1)) - 1 / classes)


def _deepening(upright: np.ndarray, turned: np.ndarray) -> float:
    """Without their content, images fall further into a shift's classes, and out of their own."""
    own, controls = (_soft_predictions(each).mean(0) for each in (upright, turned))
    chance = 1 / len(own)
    return _root(own @ controls - chance) - _root(own @ own - chance)


def _crowding(logits: np.ndarray) -> float:
    soft, (count, classes) = _soft_predictions(logits), logits.shape
    pairs = np.square(soft.sum(0)).sum() - np.square(soft).sum()
    return _root(pairs / (count * (count - 1)) - 1 / classes)


def _soft_predictions(logits: np.ndarray) -> np.ndarray:
    scaled = logits * (SOFT_DEVIATION / (logits.std(1, keepdims=True) + TINY))
    odds = np.exp(np.maximum(scaled - scaled.max(1, keepdims=True), -20))
    return odds / odds.sum(1, keepdims=True)


def _root(excess: float) -> float:
    return math.sqrt(max(excess, 0))


def _mean_distance(logits: np.ndarray) -> float:
    return float(_lengths(_about_mean(logits)).mean())


def _benefit(before: np.ndarray, after: np.ndarray) -> float:
    return _peak(after) - _peak(before) + _lean(before) - _lean(after)


def _peak(logits: np.ndarray) -> float:
    return _skewness(_about_mean(logits))


def _slope(of: np.ndarray, on: np.ndarray) -> float:
    return float((of * on).sum() / (np.square(on).sum() + TINY))


def _lean(logits: np.ndarray) -> float:
    return _size(logits.mean(0, keepdims=True)) / _spread(logits)


def _skewness(logits: np.ndarray) -> float:
    """Of each image's logits over the classes, in a mean weighted by their length."""
    lengths = _lengths(logits)
    unit = logits / lengths[:, None]
    return float((unit * unit * logits).sum() / lengths.sum()) * math.sqrt(logits.shape[1])


def _about_mean(logits: np.ndarray) -> np.ndarray:
    return logits - logits.mean(0)


def _lengths(logits: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(logits).sum(1)) + TINY


def _spread(logits: np.ndarray) -> float:
    return math.sqrt(logits.var(0, ddof=1).sum()) + TINY


def _size(logits: np.ndarray) -> float:
    return math.sqrt(np.square(logits).sum(1).mean()) + TINY
