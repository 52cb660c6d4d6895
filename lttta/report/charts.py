"""The geometry of the HTML page's two charts, in pixels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from lttta.report.groups import Row, Stream

WIDTH, HEIGHT = 640, 340
LEFT, RIGHT, TOP, BOTTOM = 46, 604, 14, 296
MAX_BANDS = 30
COLOURS = (
    *("#555555", "#0072b2", "#d55e00", "#009e73", "#b5539c"),
    *("#b58900", "#3a9fd1", "#7b4bd0", "#8c564b", "#c2185b"),
)
DASHES = ("none", "7 3", "2 3")


@dataclass
class Chart:
    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[tuple[int, str]] = field(default_factory=list)
    dots: list[tuple[int, float, float, str]] = field(default_factory=list)
    bands: list[tuple[float, float, str]] = field(default_factory=list)


def style(index: int) -> tuple[str, str]:
    return COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS) % len(DASHES)]


def draw(stream: Stream) -> list[Chart]:
    return [chart for chart in (_over_time(stream), _against_cost(stream)) if chart]


def _scale(low: float, high: float, start: float, stop: float) -> Callable[[float], float]:
    return lambda value: round(start + (value - low) / (high - low or 1) * (stop - start), 1)


def _round_ticks(low: float, high: float) -> list[float]:
    """Up to seven round values, from at or below `low` to at or above `high`."""
    span = max(high - low, 1)
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= span * 0.999)
    first = math.floor(low / step)
    return [step * i for i in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _error_axis(
    errors: Sequence[float],
) -> tuple[Callable[[float], float], list[tuple[float, str]]]:
    ticks = _round_ticks(min(errors), max(errors))
    y = _scale(ticks[0], ticks[-1], BOTTOM, TOP)
    return y, [(y(tick), f"{tick:g}") for tick in ticks]


def _mean_curve(row: Row) -> list[tuple[float, float]]:
    if not all(run.curve for run in row.runs):
        return []
    seen = [images for images, _ in row.runs[0].curve]
    errors = [np.interp(seen, *np.transpose(run.curve)) for run in row.runs]
    return list(zip(seen, np.mean(errors, axis=0).tolist(), strict=True))


def _over_time(stream: Stream) -> Chart | None:
    curves = [_mean_curve(row) for row in stream.rows]
    points = [point for curve in curves for point in curve]
    if not points:
        return None
    end = max(images for images, _ in points)
    x = _scale(0, end, LEFT, RIGHT)
    y, y_ticks = _error_axis([error for _, error in points])
    x_ticks = [(x(t), f"{t:,.0f}") for t in _round_ticks(0, max(end, 5)) if t <= end]
    chart = Chart("Error over time", "Images seen", x_ticks, y_ticks)
    for index, curve in enumerate(curves):
        # A point is the error since the one before, so it belongs in the middle of that stretch.
        starts = [0, *(images for images, _ in curve)]
        middles = [((start + stop) / 2, e) for start, (stop, e) in zip(starts, curve, strict=False)]
        path = [(0.0, e) for _, e in curve[:1]] + middles + curve[-1:]
        chart.lines.append((index, " ".join(f"{x(at)},{y(error)}" for at, error in path)))
    run = stream.runs[0]
    one_order = all(other.order == run.order for other in stream.runs)
    if (
        one_order
        and len(run.visits) <= MAX_BANDS
        and run.data.get("sample_order") != "mixed_domains"
    ):
        ends = accumulate(visit.samples for visit in run.visits)
        for stop, visit in zip(ends, run.visits, strict=True):
            chart.bands.append((x(stop - visit.samples), x(stop), visit.name))
    return chart


def _against_cost(stream: Stream) -> Chart | None:
    means = [(row.number("seconds")[0], row.number("error")[0]) for row in stream.rows]
    points = [(i, s, e) for i, (s, e) in enumerate(means) if s and s > 0 and e is not None]
    if not points:
        return None
    low = math.log10(min(seconds for _, seconds, _ in points)) - 0.2
    high = math.log10(max(seconds for _, seconds, _ in points)) + 0.2
    x = _scale(low, high, LEFT, RIGHT)
    y, y_ticks = _error_axis([error for _, _, error in points])
    factors = (1, 2, 5) if high - low < 4 else (1,)
    ticks = [f * 10.0**power for power in range(math.floor(low), math.ceil(high)) for f in factors]
    x_ticks = [(x(math.log10(t)), f"{t:,g}") for t in ticks if low <= math.log10(t) <= high]
    chart = Chart("Error against cost", "Seconds for the stream (log scale)", x_ticks, y_ticks)
    for index, seconds, error in points:
        tip = f"{stream.rows[index].label}: {error:.2f}% in {seconds:,.1f} s"
        chart.dots.append((index, x(math.log10(seconds)), y(error), tip))
    return chart
