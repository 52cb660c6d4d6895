"""Draw the README's picture: each domain's error, frozen and under each run's method.

    python benchmarks/picture.py runs/bn_adapt runs/feather --output docs/images/quickstart.png

The runs must share a stream and a model, and be made with --baseline true.
docs/reproducing.md has the commands that make them.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

Results = dict[str, Any]

FROZEN_COLOUR = "#b4bac1"
METHOD_COLOURS = ("#e69f00", "#0072b2", "#009e73", "#cc79a7")


def read(folder: Path) -> Results:
    results = json.loads((folder / "results.json").read_text(encoding="utf-8"))
    if not (results["complete"] and results["protocol"]["baseline"]):
        raise SystemExit(f"{folder} must be a complete run, made with --baseline true.")
    return results


def stream_and_model(run: Results) -> tuple[str, str]:
    return run["protocol"]["data"]["stream_hash"], run["protocol"]["weights_hash"]


def draw(runs: list[Results]) -> Figure:
    series = [("frozen model", runs[0], "frozen_error", FROZEN_COLOUR)]
    for run, colour in zip(runs, METHOD_COLOURS, strict=False):
        series.append((run["protocol"]["method"], run, "error", colour))
    names = [domain["name"].replace("_", " ") for domain in runs[0]["domains"]]
    places, width = np.arange(len(names)), 0.8 / len(series)

    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.subplots()
    for index, (name, run, metric, colour) in enumerate(series):
        errors = [domain[metric] for domain in run["domains"]]
        label = f"{name} (mean {run['mean'][metric]:.1f}%)"
        bars = axes.bar(places + index * width, errors, width, color=colour, label=label)
        axes.bar_label(bars, fmt="%.0f", padding=2, fontsize=9)
    axes.set_xticks(places + width * (len(series) - 1) / 2, names)
    axes.set(xlabel="Corruption, in the order of the stream", ylabel="Error (%)", ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(series), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="a run's folder")
    parser.add_argument("--output", type=Path, required=True, help="the picture to write")
    args = parser.parse_args()
    if len(args.runs) > len(METHOD_COLOURS):
        parser.error(f"give at most {len(METHOD_COLOURS)} runs")
    runs = [read(folder) for folder in args.runs]
    if len({stream_and_model(run) for run in runs}) > 1:
        parser.error("the runs differ in their stream or their model")
    draw(runs).savefig(args.output, dpi=110)


if __name__ == "__main__":
    main()
