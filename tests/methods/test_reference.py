"""Every method against its authors' code, through the real module, callbacks and Trainer."""

import itertools

import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from lttta.core.fit_file import Fitted
from lttta.core.learner import Learner
from lttta.data.batch import Batch
from lttta.methods import building, presets
from lttta.views import Views
from tests.conftest import MODELS
from tests.every_preset import Logits, build_module
from tests.models import stored

ADAPTERS = {"adapters.layers": ["conv1", "bn2"]}
TEACHER = {"teacher.decay": 0.9, "objective.views": 2}
SYMMETRIC = {**TEACHER, "objective.symmetric": True}
MASKS = {"restoration.probability": 0.5}
POSTERIOR = {"prior.weight": 1e-6}
FISHER = {"prior.weight": 500}


def adam(lr):
    return {"optimizer.lr": lr}


def sgd(lr, nesterov=False):
    arguments = {"lr": lr, "momentum": 0.9, "nesterov": nesterov}
    return {"optimizer": {"class_path": "torch.optim.SGD", "init_args": arguments}}


CASES = {
    "source": {},
    "bn_adapt": {},
    "tent": adam(0.01),
    "tent_online": sgd(0.05, True),
    "eta": sgd(0.05),
    "eata": sgd(0.05) | FISHER,
    "rdumb": sgd(0.05) | {"reset.every": 5},
    "sar": sgd(0.05) | {"reset.threshold": 0.3},
    "roid": adam(0.01),
    "note": adam(0.01) | {"objective.capacity": 24, "statistics.momentum": 0.1},
    "cotta_cifar": adam(0.01) | TEACHER,
    "cotta_imagenet": sgd(0.05, True) | SYMMETRIC,
    "petal_sres": adam(0.01) | TEACHER | POSTERIOR,
    "petal_fim": adam(0.01) | TEACHER | POSTERIOR | {"restoration.quantile": 0.2},
    "petal_fim_imagenet": sgd(0.05, True) | SYMMETRIC | POSTERIOR | {"restoration.quantile": 0.2},
    "feather": adam(0.002) | TEACHER | ADAPTERS | MASKS,
    "feather_tent": adam(0.001) | ADAPTERS,
    "feather_eata": sgd(0.01) | ADAPTERS | FISHER,
    "feather_fim": sgd(0.05, True) | SYMMETRIC | ADAPTERS | {"restoration.quantile": 0.25},
}


def named(prefix):
    """Stored tensors, under the names that our adapters have."""
    return {
        name.replace("adapter1", "conv1.adapter").replace("adapter2", "bn2.adapter"): tensor
        for name, tensor in stored(prefix).items()
    }


class NoChance:
    """The recording's choices in NOTE's memory: the first of each kind, and u = 0.5."""

    def integers(self, count):
        return 0

    def random(self):
        return 0.5


def fisher(module):
    """EATA's Fisher from its definition, on a second copy of the module."""
    device = torch.device("cpu")
    learner = Learner(module.source, module.method, (8, 8), 24, device, "64-true", fitting=True)
    total = 0
    for images in stored("source_x")[""]:
        logits = learner.network(images.double() / 255)
        loss = torch.nn.functional.cross_entropy(logits, logits.argmax(1))
        total = total + learner.weights.differentiate(loss).square() / 3
    return learner.weights.split(total)


def build(case, folder):
    preset = case.removesuffix("_cifar").removesuffix("_imagenet")
    settings = presets.load(preset, ["cifar10c"])["model"]
    settings = building.override(settings, CASES[case] | {"fitted": str(folder)})

    built = build_module(f"{MODELS}:reference", settings)
    if built.method.fitted_kind == "posterior":
        groups = {"mean": stored("posterior/mean/"), "variance": stored("posterior/var/")}
        Fitted("posterior", built.source.weights_hash, groups).save(folder)
    elif built.method.fitted_kind == "fisher":
        groups = {"fisher": fisher(build_module(f"{MODELS}:reference", settings))}
        Fitted("fisher", built.source.weights_hash, groups).save(folder)
    return built


def remove_randomness(case, method, monkeypatch):
    if hasattr(method.objective, "augmentation"):
        axes = itertools.cycle([3] if case == "roid" else [3, 2])
        monkeypatch.setattr(Views, "__call__", lambda _, images, *rest: images.flip(next(axes)))
    if hasattr(method.restoration, "draw_mask"):
        masks = named("restore/")
        method.restoration.draw_mask = lambda learner: learner.weights.join(
            {name: mask[learner.steps - 1] for name, mask in masks.items()}
        ).bool()
    monkeypatch.setattr(Learner, "random", lambda *_: NoChance())


def test_every_stored_case_is_covered():
    assert {key.split("/")[0] for key in stored("") if key.endswith("/logits")} == set(CASES)


@pytest.mark.parametrize("case", CASES)
def test_trajectory(case, tmp_path, monkeypatch):
    module, logits = build(case, tmp_path), Logits()
    remove_randomness(case, module.method, monkeypatch)
    batches = [
        Batch(images, torch.zeros(24), [0] * 24, step, new_domain=step in (0, 4))
        for step, images in enumerate(stored("x")[""])
    ]
    # Otherwise Lightning's defaults, under which nothing may need a gradient.
    trainer = Trainer(accelerator="cpu", precision="64-true", callbacks=[logits], logger=False)
    trainer.test(module, DataLoader(batches, batch_size=None), verbose=False)

    def assert_matches(actual, expected):
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-8)

    scale = 10 if case == "roid" else 1
    assert_matches(torch.stack(logits.batches) / scale, stored(f"{case}/logits")[""])
    learner, trained = module.learner, named(f"{case}/student/")
    assert set(learner.weights.parameters) == {name for name in trained if "running" not in name}
    start = stored("init/") | (stored("posterior/mean/") if "petal" in case else {})
    for role, network in (("student", learner.network), ("teacher", learner.teacher)):
        if network is not None:
            final, expected = network.model.state_dict(), start | named(f"{case}/{role}/")
            assert_matches({name: final[name] for name in expected}, expected)
