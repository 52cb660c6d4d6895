"""The LightningModule under a user's own Trainer."""

import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

import lttta
from lttta.errors import InputError
from lttta.methods import presets
from tests.conftest import MODELS
from tests.every_preset import build_module
from tests.models import stored, tiny

BATCHES = stored("x")[""].double() / 255


def test_a_default_trainer_adapts_while_predicting():
    module = build_module(f"{MODELS}:tiny", presets.load("feather_roid", ["cifar10c"])["model"])
    batches, adapted = list(BATCHES.float()[:3]), lttta.adapt(tiny(), "feather_roid")
    trainer = Trainer(accelerator="cpu", logger=False)
    predicted = trainer.predict(module, DataLoader(batches, batch_size=None))
    torch.testing.assert_close(predicted, [adapted(images) for images in batches])


def test_the_check_runs_on_a_plain_loaders_first_batch():
    trainer, loader = Trainer(accelerator="cpu", logger=False), DataLoader(list(BATCHES[0]), 8)
    with pytest.raises(InputError, match="another scale"):
        trainer.predict(build_module(f"{MODELS}:bare", {}), loader)
