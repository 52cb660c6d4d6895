"""Measure the safety and the gain of `auto` on many models, shifts and mixes of classes.

    python benchmarks/auto/measure.py --data DIR --models FILE.py ... --output OUT [--quick]

docs/auto-results.md describes DIR and the models. Each model's rows are saved as a CSV file in OUT,
and the same command again makes only those that are missing.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import yaml
from trial import Trial

from lttta.cli.allocator import keep_freed_memory
from lttta.files import atomic

SUITE = yaml.safe_load(Path(__file__).with_name("suite.yaml").read_text(encoding="utf-8"))


def run(data_set: str, model: str, options: argparse.Namespace) -> pd.DataFrame:
    file = options.output / f"{data_set}-{model}.csv"
    if not file.exists():
        torch.set_num_threads(1)
        keep_freed_memory()
        trial = Trial(SUITE[data_set], SUITE[data_set]["models"][model], options)
        rows = pd.DataFrame(trial.rows()).assign(data=data_set, model=model)
        with atomic(file) as path:
            rows.to_csv(path, index=False)
    return pd.read_csv(file)


def summarize(rows: pd.DataFrame) -> "pd.Series[Any]":
    """A loss is the method's error less the frozen model's, in points."""
    data_set, model, method = rows.name
    targets = SUITE[data_set]["models"][model].get("targets", [float("nan")])
    rows = rows.assign(loss=rows.error - rows.frozen)
    turn, still = rows.stream.str.startswith("in turn"), rows.stream == "still"
    gain = rows[(rows.stream == "in turn") & rows.shifted]
    few = rows[rows.stream.isin(["one", "two"]) & rows.shifted]
    after = rows.stream == "after a shift"
    rare = rows[rows.stream == "dominated"]
    return pd.Series(
        {
            "frozen": gain.frozen.mean(),
            "error": gain.error.mean(),
            "gain": -gain.loss.mean(),
            "target": targets[-1 if "reference" in method else 0] / (1 + ("fast" in method)),
            "no shift <=2": rows[~rows.shifted & ~turn & ~still & ~after].loss.max(),
            "after a shift <=2": rows[after].loss.max(),
            "rare <=5": (rare.rare_error - rare.rare_frozen).mean(),
            "stills <=1": (rows[still].loss > 15).sum() if still.any() else None,
            "domain <=3": rows[turn | (rows.stream == "mixed")].loss.max(),
            "few <=1": few.loss.mean(),
            "few, worst domain": few.groupby(["domain", "stream"]).loss.mean().max(),
        }
    )


def count_failures(rows: pd.DataFrame) -> pd.DataFrame:
    """Over all models, how often a clean stream of each kind loses over 2 points."""
    clean = rows[~rows.shifted & (rows.stream != "still")]
    losses = (clean.error - clean.frozen).groupby([clean.method, clean.stream])
    return losses.agg(streams="size", failures=lambda loss: (loss > 2).sum(), worst="max")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--data", type=Path, required=True, help="the folder of the data sets and weights")
    add("--models", type=Path, nargs="+", required=True, help="the files that hold the factories")
    add("--output", type=Path, required=True)
    add("--split", choices=["tune", "test"], default="tune")
    add("--quick", action="store_true", help="fewer images, and no ResNet-50")
    add("--only", nargs="+", default=[""], help="data sets or models, as in pacs or steel-vit")
    add("--methods", nargs="+", default=["auto", "auto_fast"])
    add("--set", nargs=2, action="append", default=[], metavar=("SETTING", "VALUE"))
    add("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    jobs = [
        (name, model, options)
        for name, data_set in SUITE.items()
        for model, facts in data_set["models"].items()
        if any(part in f"{name}-{model}" for part in options.only)
        and not (options.quick and facts.get("full_only"))
    ]
    if not jobs:
        parser.error(f"--only matches nothing. Give a data set ({', '.join(SUITE)}) or a model.")
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        rows = pd.concat(pool.map(run, *zip(*jobs, strict=True)))
    table = rows.groupby(["data", "model", "method"], sort=False).apply(
        summarize, include_groups=False
    )
    print(table.astype(float).round(1).to_string(na_rep=""))
    print(count_failures(rows).round(1).to_string())


if __name__ == "__main__":
    main()
