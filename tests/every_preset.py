"""Run by test_processes.py in each process: many runs in a row, keeping logits and weights."""

import json
import os
import sys
from pathlib import Path

import torch

from lttta.cli import main
from lttta.learner import Learner


def run_all(runs, folder):
    step, kept = Learner.step, {}

    def recording(learner, images):
        kept[name]["logits"].append(step(learner, images))
        kept[name]["weights"] = learner.weights.values
        return kept[name]["logits"][-1]

    Learner.step = recording
    try:
        for name, flags in runs.items():
            kept[name] = {"logits": []}
            assert main(["test", *flags, f"--output={folder / name}"]) == 0
    finally:
        Learner.step = step
    return kept


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    runs = json.loads((folder / "runs.json").read_text())
    torch.save(run_all(runs, folder), folder / f"rank{os.environ['RANK']}.pt")
