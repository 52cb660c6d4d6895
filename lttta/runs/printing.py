"""What a run prints when it ends."""

from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from lttta.errors import printable
from lttta.runs.answer import answer
from lttta.runs.results import Results

# The scores by class that a task may have, by their titles.
BY_CLASS = {"iou": "IoU %", "tag_ap": "Average precision %", "tag_error": "Error %"}
MOST_DOMAINS, MOST_CLASSES = 6, 40
COLUMNS = {
    "frozen_miou": ("Frozen\nmIoU", ".1f"),
    "miou": ("mIoU", ".1f"),
    "frozen_map": ("Frozen\nmAP", ".1f"),
    "map": ("mAP", ".1f"),
    "f1": ("F1", ".1f"),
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
        for key in (key for key in BY_CLASS if key in results["domains"][0]):
            console.print(_by_class(results["domains"], key))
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
    if len(scores) > 5:  # So that a task's own fit on the screen.
        scores = [score for score in scores if score not in ("frozen_error", "ece")]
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


def _by_class(domains: list[dict[str, Any]], key: str) -> Table | str:
    if len(domains) > MOST_DOMAINS or len(domains[0][key]) > MOST_CLASSES:
        return f"{BY_CLASS[key]} by class: see `{key}` in results.json"
    table = Table(BY_CLASS[key], box=box.SIMPLE_HEAD, pad_edge=False)
    for domain in domains:
        table.add_column(printable(domain["name"]), justify="right", overflow="fold")
    for name in domains[0][key]:
        values = (domain[key][name] for domain in domains)
        table.add_row(printable(name), *("" if each is None else f"{each:.1f}" for each in values))
    return table
