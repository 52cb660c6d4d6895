"""Run by test_processes.py in each process: every preset in a row, keeping logits and weights."""

import json
import sys
from collections import Counter
from pathlib import Path

import torch
from lightning.pytorch import Callback, Trainer
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.models import resnet18

from lttta.core.learner import Learner
from lttta.core.parallel import Processes
from lttta.core.source import Source
from lttta.data import StreamData
from lttta.methods import building, presets
from lttta.module import Adaptation


class Logits(Callback):
    def __init__(self):
        self.batches = []

    def on_test_batch_end(self, trainer, module, outputs, *_):
        self.batches.append(outputs)


def build_module(source, settings):
    method = building.build(settings)
    return Adaptation(source, **{name: getattr(method, name) for name in building.PART_NAMES})


def run_all(source, root, methods, devices):
    kept = {}
    for name, settings in methods.items():
        module, logits = build_module(source, settings), Logits()
        # Batches of 5, 5 and 1 make uneven shards, and a batch with fewer images than processes.
        data = StreamData("cifar10c", root, ["fog"], samples_per_domain=11, batch_size=5)
        options = {"accelerator": "cpu", "precision": "64-true", "use_distributed_sampler": False}
        trainer = Trainer(devices=devices, callbacks=[logits], barebones=True, **options)
        trainer.test(module, data, verbose=False)
        kept[name] = torch.cat(logits.batches), module.learner.weights.values
    return kept


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.counts[operator.__name__.partition(".")[0]] += 1
        return operator(*args, **kwargs or {})


def operators_of_a_tent_step(processes):
    """On a ResNet-18, which has 20 norms."""
    torch.manual_seed(0)
    method, cpu = building.build(presets.load("tent")["model"]), torch.device("cpu")
    learner = Learner(Source(resnet18(), "resnet"), method, (32, 32), 6, cpu, processes=processes)
    images = torch.rand(6, 3, 32, 32)
    learner.step(images)
    with Operators() as operators:
        learner.step(images)
    return dict(operators.counts)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    kept = run_all(*json.loads((folder / "arguments.json").read_text()))
    ours = Processes(torch.distributed.get_rank(), torch.distributed.get_world_size())
    torch.save((kept, operators_of_a_tent_step(ours)), folder / f"rank{ours.rank}.pt")
