"""The quicker ways to compute a step give the plain way's numbers."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import lttta
from lttta.core import winograd
from lttta.core.activations import SavingLess
from lttta.core.preparing import prepared
from tests.conftest import built


def wide():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 128, 1), nn.BatchNorm2d(128), nn.ReLU(inplace=True)),
        *(nn.Conv2d(128, 136, 3, padding=1), nn.ReLU(inplace=True), nn.BatchNorm2d(136)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(136, 10)),
    ).eval()


def feather(**options):
    changes = {"adapters.layers": ["0", "3"], "objective.views": 2, "objective.gate": 1}
    changes["optimizer"] = {"class_path": "torch.optim.SGD", "init_args": {"lr": 1.0}}
    return lttta.adapt(wide(), "feather", check=False, overrides=changes, **options)


@pytest.mark.parametrize("seed", range(8))
def test_winograd_is_the_convolution_and_its_gradient(seed, monkeypatch):
    random = torch.Generator().manual_seed(seed)
    height, width = torch.randint(7, 19, (2,), generator=random).tolist()
    images = torch.randn(17, 128, height, width, generator=random).requires_grad_()
    weight, bias = torch.randn(130, 128, 3, 3, generator=random) / 34, torch.ones(130)
    monkeypatch.setattr(winograd, "PIECE", 50 * (1 + seed))
    found = []
    for mode in (winograd.Winograd(), nullcontext()):
        with mode:
            output = F.conv2d(images, weight, bias, (1, 1), (1, 1), (1, 1), 1)
        found += [(output, *torch.autograd.grad(output.sin().sum(), images))]
    torch.testing.assert_close(*found, rtol=0, atol=5e-4)
    assert not torch.equal(found[0][0], found[1][0])


def test_a_stream_is_the_same_with_winograd_and_the_frozen_model_never_takes_it(monkeypatch):
    stream, found = torch.rand(3, 8, 3, 24, 24), []
    for pays in (True, False):
        monkeypatch.setattr(winograd, "pays", lambda *_, pays=pays: pays)
        adapted = feather()
        logits = torch.cat([adapted(images) for images in stream])
        learner = adapted._lazy.learner
        found += [(logits, learner.weights.values, learner.frozen(stream[0]))]
    torch.testing.assert_close(*found, rtol=0, atol=1e-4)
    assert not torch.equal(found[0][0], found[1][0]) and torch.equal(found[0][2], found[1][2])


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_a_prepared_teacher_predicts_the_same_and_is_left_as_it_was(precision):
    adapted, images = feather(precision=precision), torch.rand(4, 3, 16, 16)
    for _ in range(2):
        adapted(images)
        teacher = adapted._lazy.learner.teacher
        before = [set(vars(layer)) for layer in teacher.modules()]
        with prepared(teacher):
            quick = teacher(images)
        torch.testing.assert_close(quick, teacher(images), rtol=0, atol=1e-6)
        assert before == [set(vars(layer)) for layer in teacher.modules()]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_saving_less_keeps_the_gradient(precision):
    learner, images = built(feather(precision=precision)), torch.rand(4, 3, 16, 16)
    gradients, held = [], []
    for mode in (SavingLess(), nullcontext()):
        outputs = []
        with (
            learner.network.model[2].register_forward_hook(
                lambda *call, outputs=outputs: outputs.append(
                    StorageWeakRef(call[2].untyped_storage())
                )
            ),
            mode,
        ):
            loss = learner.network(images).square().sum()
        held += [not outputs[0].expired()]
        gradients += [learner.weights.differentiate(loss).clone()]
    assert held == [False, True] and torch.equal(*gradients)


class Unusual(nn.Module):
    """Ways to write a model that a shortcut could trip over."""

    def __init__(self, way):
        super().__init__()
        self.way, self.body = way, wide()[:-3]
        self.neck, self.head = nn.Linear(136 * 4, 16), nn.Linear(16, 10)

    def forward(self, images):
        if self.way == "checkpoint":
            features = checkpoint(self.body, images, use_reentrant=False)
        else:
            with torch.autocast(
                "cpu", enabled=self.way != "float32" and torch.is_autocast_enabled("cpu")
            ):
                features = self.body(images)
        features = F.avg_pool2d(features, 8)
        flat = features.view(len(images), -1) if self.way == "view" else features.flatten(1)
        if self.way == "tied":
            hidden = self.neck(flat)
            with torch.autocast("cpu", enabled=False):
                return self.head(hidden.float() @ self.neck.weight @ self.neck.weight.T)
        with torch.autocast("cpu", enabled=False):
            return self.head(self.neck(flat.float()))


@pytest.mark.parametrize(
    ("way", "precision"),
    [("view", "32-true"), ("checkpoint", "32-true")]
    + [(way, "bf16-mixed") for way in ("neck", "float32", "tied")],
)
def test_no_shortcut_breaks_an_unusual_model(way, precision, monkeypatch):
    monkeypatch.setattr(winograd, "pays", lambda *_: True)
    changes = {"adapters.layers": ["body.3"], "objective.views": 1, "objective.gate": 1}
    options = {"overrides": changes, "precision": precision, "check": False}
    adapted = lttta.adapt(Unusual(way), "feather", **options)
    assert adapted(torch.rand(4, 3, 32, 32)).isfinite().all()
    assert adapted._lazy.learner.weights.moved()
