"""Run by test_processes.py in each process: every preset in a row, keeping logits and weights."""

import json
import sys
from pathlib import Path

import torch
from lightning.pytorch import Callback, Trainer

from lttta.data import StreamData
from lttta.methods import building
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


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    kept = run_all(*json.loads((folder / "arguments.json").read_text()))
    torch.save(kept, folder / f"rank{torch.distributed.get_rank()}.pt")
