"""What a run prints when it ends."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from lttta.runs.answer import answer
from lttta.runs.results import Results

COLUMNS = {
    "frozen_error": ("Frozen\nerror %", ".2f"),
    "error": ("Error %", ".2f"),
    "nll": ("NLL", ".3f"),
    "brier": ("Brier", ".4f"),
    "ece": ("ECE %", ".2f"),
}


def show(results: dict[str, Any], folder: Path) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if results["domains"]:
        console.print(_table(results))
    parameters, cost = results["parameters"], results["cost"]
    health = (
        f"{name.replace('_', ' ')} {value or 0:.3g}" for name, value in results["health"].items()
    )
    lines = [
        f"Parameters: {parameters['source']:,} source, {parameters['added']:,} added, "
        f"{parameters['trainable']:,} trainable",
        f"Cost: {results['images']:,} images in {cost['seconds']:.1f} s, "
        f"{cost['peak_memory_mb']:,.0f} MB at peak, "
        f"{results['protocol']['precision']} on {cost['device']}",
        f"Health: {', '.join(health) or 'not measured'}",
        *([f"Status: {results['status']}"] if results.get("status") else []),
        *(f"Warning: {warning}" for warning in results["warnings"]),
        f"Saved in {folder}",
    ]
    # Until a labelled stream has ended, there is no verdict.
    if results["complete"] or results["protocol"]["command"] == "predict":
        lines += [""] * bool(words := answer(Results.model_validate(results))) + words
    print("\n".join(lines))


def _table(results: dict[str, Any]) -> Table:
    scores = [score for score in COLUMNS if score in results["mean"]]
    protocol = results["protocol"]
    notes = [protocol["data"]["kind"] + " data", *([] if results["complete"] else ["INCOMPLETE"])]
    title = f"{protocol['method']} ({', '.join(notes)})"
    table = Table(box=box.SIMPLE_HEAD, title=title, pad_edge=False, collapse_padding=True)
    table.add_column("Domain", overflow="fold")
    for heading in ("Severity", "Images", *(COLUMNS[score][0] for score in scores)):
        table.add_column(heading, justify="right")

    def cells(row: dict[str, Any]) -> list[str]:
        return ["n/a" if row[s] is None else format(row[s], COLUMNS[s][1]) for s in scores]

    for domain in results["domains"]:
        severity = "" if domain["severity"] is None else str(domain["severity"])
        table.add_row(domain["name"], severity, f"{domain['samples']:,}", *cells(domain))
    table.add_row("Mean", "", "", *cells(results["mean"]), style="bold")
    return table
