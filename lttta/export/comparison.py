"""Replaying images through the adapting model and each candidate, to see which stands for it."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from lttta.core.learner import Learner
from lttta.export.candidates import FROZEN, Candidate
from lttta.export.sample import Sample

Row = dict[str, Any]
PIECE = 32
# By how many points the export may err more than the frozen model before the user is warned.
TOLERATED = 2.0


@torch.no_grad()
def compare(learner: Learner, candidates: Sequence[Candidate], sample: Sample) -> list[Row]:
    """A row for each candidate, then one for the run, which goes on learning as it replays."""
    batches = sample.images.tensor_split(max(1, len(sample.images) // learner.batch_size))
    shown = track(batches, "Replaying", console=Console(stderr=True), transient=True)
    run = torch.cat([learner.step(batch) for batch in shown])
    pieces = learner.network.scaled(sample.images).tensor_split(-(-len(run) // PIECE))
    labels = sample.labels if run.ndim == 2 and sample.labels[0] >= 0 else None
    rows = [
        _row(each.name, torch.cat([each.model.decisions(piece) for piece in pieces]), run, labels)
        for each in candidates
    ]
    return [*rows, _row("the run itself", run, run, labels)]


def _row(name: str, logits: Tensor, run: Tensor, labels: Tensor | None) -> Row:
    predicted = torch.where(logits.isfinite().all(1), logits.argmax(1), -1)
    distance = (logits.softmax(1) - run.softmax(1)).abs().sum(1).nan_to_num(2) / 2
    return {
        "name": name,
        "agreement": 100 * float((predicted == run.argmax(1)).double().mean()),
        "distance": float(distance.mean()),
        "error": None if labels is None else 100 * float((predicted != labels).double().mean()),
    }


def best(rows: Sequence[Row]) -> int:
    """The candidate that agrees best. Among equals, the one with the nearest probabilities."""
    return min(range(len(rows) - 1), key=lambda i: (-rows[i]["agreement"], rows[i]["distance"]))


def table(rows: Sequence[Row]) -> str:
    frame = pd.DataFrame(rows, [row["name"] for row in rows])[["agreement", "error"]].dropna(axis=1)
    return frame.rename(columns=lambda name: f"{name.title()} %").round(1).to_string()


def warning(rows: Sequence[Row]) -> str | None:
    errors = {row["name"]: row["error"] for row in rows}
    chosen, frozen = rows[best(rows)]["error"], errors[FROZEN]
    if chosen is None or chosen <= frozen + TOLERATED:
        return None
    return "This is worse than the frozen model on these images. Serve that, or try another method."
