"""The HTML page's charts, as inline SVG."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from lttta.report.finding import Run
from lttta.report.groups import Row, Stream

MAX_BANDS = 30
# A curve along the stream has at most so many steps, each of at least so many images.
MAX_STEPS, FEWEST_IMAGES = 40, 24
COLOURS = (
    *("#555555", "#0072b2", "#d55e00", "#009e73", "#b5539c"),
    *("#b58900", "#3a9fd1", "#7b4bd0", "#8c564b", "#c2185b"),
)
DASHES = ((), (7, 3), (2, 3))
STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # A $ in a name starts no formula.
    "font.size": 12,
    "axes.edgecolor": "#d8dde3",
    "axes.formatter.useoffset": False,
}
BAND = {"rotation": 90, "ha": "center", "va": "top", "size": 10, "color": "#7d8791", "zorder": 1}
NUMBER = {"ha": "center", "va": "center_baseline", "size": 10, "color": "white", "weight": "bold"}
# What to say when the pointer rests on a row's line or dot, by the row's index.
Tips = dict[int, str]


def style(index: int) -> tuple[str, tuple[int, ...]]:
    return COLOURS[index % len(COLOURS)], DASHES[index // len(COLOURS) % len(DASHES)]


def draw(stream: Stream) -> dict[str, str]:
    """The SVG of each chart that has something to show, by its title."""
    charts = {}
    for title, plot in {"Error over time": _over_time, "Error against cost": _against_cost}.items():
        with _chart(title + stream.label, "Error %") as (figure, axes):
            if tips := plot(axes, stream):
                charts[title] = _svg(figure, tips)
    return charts


def along_the_stream(run: Run) -> str:
    """The share of changed predictions, and with labels both models' errors."""
    assert run.results.comparison is not None
    stretches = np.array(run.results.comparison.stretches)
    each = max(-(-len(stretches) // MAX_STEPS), int(-(-FEWEST_IMAGES // stretches[0, 0])))
    images, *counts = np.add.reduceat(stretches, np.arange(0, len(stretches), each)).T
    names = ["Predictions that changed", f"Error of {run.method}", "Error of the frozen model"]
    with _chart("along the stream", "% of images") as (figure, axes):
        for name, count, colour in zip(names, counts, (2, 1, 0), strict=False):
            steps = axes.stairs(100 * count / images, [0, *images.cumsum()], baseline=None)
            steps.set(label=name, edgecolor=COLOURS[colour], linewidth=1.8)
        _shade_domains(axes, [run])
        axes.set(xlabel="Images seen", xmargin=0, ylim=(0, None), position=(0.09, 0.13, 0.86, 0.76))
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        return _svg(figure, {})


@contextmanager
def _chart(salt: str, label: str) -> Iterator[tuple[Figure, Axes]]:
    # The salt makes ids repeatable, and unlike those of the page's other charts.
    with matplotlib.style.context(["default", STYLE, {"svg.hashsalt": salt}]):
        figure = Figure(figsize=(8.9, 4.7))
        axes = figure.add_axes((0.09, 0.13, 0.86, 0.84), ylabel=label)
        axes.grid(axis="y", color="#d8dde3")
        yield figure, axes


def _svg(figure: Figure, tips: Tips) -> str:
    text = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently")  # Browsers have the fonts.
        figure.savefig(text, format="svg")
    svg = text.getvalue()
    for index, tip in tips.items():
        series = f'<g class="series s{index}"><title>{escape(tip)}</title>'
        svg = svg.replace(f'<g id="{index}">', series)
    # The prologue and metadata hold URLs, and the groups' ids would repeat from chart to chart.
    return re.sub(r'^.*?(?=<svg)|<metadata>.*?</metadata>|(?<=<g) id=".*?"', "", svg, flags=re.S)


def _over_time(axes: Axes, stream: Stream) -> Tips:
    tips = {}
    for index, row in enumerate(stream.rows):
        if all(run.curve for run in row.runs):
            colour, dashes = style(index)
            axes.plot(*_mean_curve(row), color=colour, dashes=dashes, gid=str(index))
            tips[index] = row.label
    _shade_domains(axes, stream.runs)
    axes.set(xlabel="Images seen", xmargin=0)
    axes.locator_params("x", integer=True)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return tips


def _mean_curve(row: Row) -> tuple[list[float], list[float]]:
    seen = np.array([images for images, _ in row.runs[0].curve])
    errors = np.mean([np.interp(seen, *np.transpose(run.curve)) for run in row.runs], axis=0)
    # A point is the error since the one before, so it belongs in the middle of that stretch.
    middles = seen - np.diff(seen, prepend=0) / 2
    return [0, *middles, seen[-1]], [errors[0], *errors, errors[-1]]


def _shade_domains(axes: Axes, runs: Sequence[Run]) -> None:
    run = runs[0]
    one_order = all(other.order == run.order for other in runs)
    mixed = run.data.get("sample_order") == "mixed_domains"
    if not one_order or mixed or len(run.visits) > MAX_BANDS:
        return
    start, top = 0, axes.get_xaxis_transform()
    for index, visit in enumerate(run.visits):
        shade = "white" if index % 2 else "#f1f3f5"
        axes.axvspan(start, start + visit.samples, color=shade, zorder=0)
        name = visit.name if len(visit.name) <= 33 else f"{visit.name[:25]}..."
        axes.text(start + visit.samples / 2, 0.985, name, BAND, transform=top)
        start += visit.samples


def _against_cost(axes: Axes, stream: Stream) -> Tips:
    tips = {}
    for index, row in enumerate(stream.rows):
        seconds, error = row.number("seconds")[0], row.number("error")[0]
        if seconds is not None and seconds > 0 and error is not None:
            dot = {"boxstyle": "circle", "facecolor": style(index)[0], "edgecolor": "white"}
            axes.text(seconds, error, str(index + 1), NUMBER, bbox=dot, gid=str(index))
            axes.update_datalim([(seconds / 1.6, error), (seconds * 1.6, error)])
            tips[index] = f"{row.label}: {error:.2f}% in {seconds:,.1f} s"
    if tips:
        axes.set(xlabel="Seconds for the stream (log scale)", xscale="log")
        axes.autoscale()
        low, high = axes.get_xlim()
        factors = (1, 2, 5) if high / low < 1e4 else (1,)
        axes.xaxis.set(major_locator=LogLocator(subs=factors), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter("{x:,g}")
    return tips
