"""Measures of a window's logits. Each compares passes over the same images; none is confidence."""

import math
from typing import NamedTuple

import numpy as np

from lttta.auto.spectra import serial_correlation
from lttta.auto.window import KINDS, Window

TINY = 1e-9
# A model that hardly notices the view may hardly notice the control either. So the control is held
# against a disturbance of at least this share of the spread.
LEAST_VIEW_NOISE = 0.35
# Features are wide, and their measures are steady with this many images.
LATEST_PAIRS = 64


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
        blurring: The logarithm of how far upside down narrows the differences between images.
        peak: How far each image's difference from the mean singles out one class, with its view.
        frozen_peak: The same for the frozen logits, as they are.
        sharpening: How far upside down makes the logits single out one class.
        alignment: The logarithm of how far the early statistics move the features in directions
            that the head reads, against how far images differ in those. NaN with no features.
        sameness: The mean cosine between two images' features. Likewise.
        content: How many times more the control disturbs logits than the view does, by variance.
        view_noise: The view's disturbance, against the spread. Less if it brings classes back.
        change: What the stream's early statistics change, against the size of the frozen logits.
        restored: The spread under those statistics, against the same. The view's, if it is wider.
        benefit: How far those statistics raise the peak and lower the lean.
        late_benefit: The same for statistics in all norms. NaN until a quarter window had them.
        agreement: The share of the predictions that those statistics leave alone.
        frozen_concentration: How far the frozen model's predictions crowd into few classes.
        early_concentration: The same under the stream's early statistics.
        centred_concentration: The same once the controls' mean is subtracted too.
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
    blurring: float
    peak: float
    frozen_peak: float
    sharpening: float
    alignment: float
    sameness: float
    content: float
    view_noise: float
    change: float
    restored: float
    benefit: float
    late_benefit: float
    agreement: float
    frozen_concentration: float
    early_concentration: float
    centred_concentration: float
    serial: bool
    repeats: bool = False
    reference_distance: float = math.nan
    distance: float = 0
    score: float = 0
    lasting_score: float = math.inf
    windows: float = 1


def weigh(window: Window, network: str = "early") -> Evidence | None:
    """None until every kind of probe has been made twice.

    The score's measures compare the views and controls with the logits of `network`.
    """
    (frozen,), (early,), (views,), (controls,) = map(window.of, KINDS[:4])
    before, after = window.of("frozen", "early")
    probes = min(len(before), len(views), len(controls))
    if probes < 2:
        return None
    lean, spread = frozen.mean(0), max(_spread(frozen), _spread(early))
    lean_squared = float(np.square(lean).sum()) + TINY
    lost, varied = controls.mean(0), _about_mean(early if network == "early" else frozen)
    run = window.spectra[window.slots]
    alike = serial_correlation(run)  # A video's frames are worth far fewer than their number.
    upright, turned = window.probed("control", network)
    logits, features = window.paired(LATEST_PAIRS)
    featured = features.shape[1] > 1
    moved_by_statistics = featured and not np.array_equal(*features)
    seen, moved = window.probed("view", network)
    # Smoothing alone undoes some shifts, and then the view is what brings the classes back.
    revived = max(1, _spread(moved) / _spread(seen))
    # Medians, since a few images of other classes would pass for a wide spread.
    restored = np.median(_lengths(_about_mean(after))) / np.median(_lengths(before))
    covers = len(early) >= len(lean)
    plain, late = window.of("frozen", "late")
    return Evidence(
        classes=len(lean),
        probes=probes,
        images=min(probes, len(run) * (1 - alike) / (1 + alike)),
        covers=covers,
        lean=math.sqrt(max(0, _lean(frozen) ** 2 - 1 / len(frozen))),  # Less what chance gives.
        early_lean=_lean(early),
        median_lean=float(np.median(frozen, 0).std()) * math.sqrt(len(lean)) / _spread(frozen),
        survival=1 - float((lost * lean).sum()) / lean_squared,
        blurring=math.log(_mean_distance(upright) / _mean_distance(turned)),
        peak=_skewness(varied)
        + _skewness(_about_mean(seen + moved))
        - _skewness(_about_mean(seen)),
        frozen_peak=_skewness(frozen),
        sharpening=_skewness(turned) - _skewness(upright),
        alignment=_alignment(logits, features) if moved_by_statistics else math.nan,
        sameness=_mean_cosine(features[0]) if featured else math.nan,
        content=(_spread(controls) / max(_spread(views), LEAST_VIEW_NOISE * spread)) ** 2,
        # A wider spread is the smoothing's doing, not the mirror's. Many classes show it clearly.
        view_noise=_spread(views) / spread / (1 if covers else revived**2),
        change=_size(after - before) / _size(before),
        restored=revived * float(restored),
        benefit=_benefit(before, after),
        late_benefit=_benefit(plain, late) if 4 * len(late) >= window.size else math.nan,
        agreement=float((before.argmax(1) == after.argmax(1)).mean()),
        frozen_concentration=concentration(frozen),
        early_concentration=concentration(early),
        centred_concentration=concentration(varied + lost),
        serial=is_serial(frozen),
    )


def concentration(logits: np.ndarray) -> float:
    """How often two images get the same class, less what equally common classes would give."""
    count, classes = logits.shape
    times = np.bincount(logits.argmax(1))
    return float((times * (times - 1)).sum() / (count * (count - 1)) - 1 / classes)


def is_serial(logits: np.ndarray) -> bool:
    return serial_correlation(logits) > 2 / math.sqrt(len(logits))


def _benefit(before: np.ndarray, after: np.ndarray) -> float:
    sharpening = _skewness(_about_mean(after)) - _skewness(_about_mean(before))
    return sharpening + _lean(before) - _lean(after)


def _lean(logits: np.ndarray) -> float:
    return _size(logits.mean(0, keepdims=True)) / _spread(logits)


def _alignment(logits: np.ndarray, features: np.ndarray) -> float:
    read, whole = (
        _size((after - before).mean(0, keepdims=True)) / _spread(after)
        for before, after in (logits, features)
    )
    return 2 * math.log(read / whole)


def _mean_cosine(rows: np.ndarray) -> float:
    count, total = len(rows), (rows / _lengths(rows)[:, None]).sum(0)
    return (float(np.square(total).sum()) - count) / (count * (count - 1))


def _mean_distance(logits: np.ndarray) -> float:
    return float(_lengths(_about_mean(logits)).mean())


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
