"""`lttta methods`: what each preset is."""

import argparse

from rich import box
from rich.console import Console
from rich.table import Table

from lttta.methods import presets

TRAINS = {"adapters": "adapters, norms", "adapters_only": "adapters"}
ALSO = {"multilabel": "tags", "segmentation": "masks"}


def main(argv: list[str]) -> int:
    argparse.ArgumentParser("lttta methods", description="List the presets.").parse_args(argv)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, caption="Passes: at most, per batch.")
    for heading in ("Method", "Trains", "Forward +\nbackward", "Source\ndata"):
        table.add_column(heading, no_wrap=True)
    table.add_column("Also", no_wrap=True)
    table.add_column("Paper")
    for name in presets.names():
        preset = presets.load(name)
        trainable = preset["model"].get("trainable", "nothing")
        passes = f"{preset['forwards']} + {preset['backwards']}"
        source_data = preset.get("source_data", "no")
        also = "\n".join(ALSO[task] for task in preset["tasks"])
        table.add_row(
            name, TRAINS.get(trainable, trainable), passes, source_data, also, preset["paper"]
        )
    Console().print(table)
    return 0
