"""The tutorial's files and commands, as they stand on its page."""

import re
import runpy
import shlex
from pathlib import Path

import pandas as pd
import torch
from torchvision.models import resnet18

from lttta.cli import main
from tests.conftest import MODELS, read_results
from tests.layouts import write_class_folders, write_unlabelled


def test_the_tutorial_runs_from_top_to_bottom(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_folders("labelled", ["dent", "good", "scratch"], 3, ["day", "night"], (40, 48))
    write_unlabelled("photos", 4)
    torch.manual_seed(0)
    model = resnet18(num_classes=3)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        torch.nn.functional.cross_entropy(
            model(torch.randn(3, 3, 64, 64)), torch.arange(3)
        ).backward()
        optimizer.step()
    torch.save(model.state_dict(), "best.pt")

    page = (MODELS.parents[1] / "docs/tutorial.md").read_text().replace("224", "32")
    commands = 0
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if kind != "sh":
            Path(block.split()[1]).write_text(block)
        for line in block.replace("\\\n", "").splitlines() if kind == "sh" else ():
            assert main(shlex.split(line)[1:]) == 0, line
            commands += 1
    assert commands == 5 and "frozen_error" in read_results("runs/sorted")["mean"]
    assert runpy.run_path("serve.py")["logits"].shape == (1, 3)
    assert len(pd.read_csv("runs/photos/predictions.csv")) == 4
