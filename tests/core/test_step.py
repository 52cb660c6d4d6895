"""Single steps against their equations, and the Python API's guards."""

import copy

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch import nn
from torch.utils.data import DataLoader
from torchmetrics.functional.classification import multiclass_calibration_error

import lttta
from lttta.callbacks.metrics import Scores
from lttta.core.fit_file import Fitted
from lttta.core.source import hash_tensors
from lttta.errors import InputError
from lttta.methods import presets
from tests.conftest import MODELS
from tests.every_preset import build_module
from tests.models import reference, stored, tiny

PLAIN_SGD = {"optimizer": {"class_path": "torch.optim.SGD", "init_args": {"lr": 0.1}}}
BATCHES = stored("x")[""].double() / 255


def descend_by_hand(model, loss_of, steps=3):
    norms = [p for layer in (model.bn1, model.bn2) for p in layer.parameters()]
    for images in BATCHES[:steps]:
        logits = model.train()(images)
        yield logits
        for parameter, gradient in zip(
            norms, torch.autograd.grad(loss_of(logits), norms), strict=True
        ):
            parameter.data -= 0.1 * gradient


def test_pseudo_label():
    adapted = lttta.adapt(reference(), "pseudo_label", overrides=PLAIN_SGD)
    expected = descend_by_hand(reference(), lambda z: -z.log_softmax(1).amax(1).mean())
    torch.testing.assert_close([adapted(images) for images in BATCHES[:3]], list(expected))


def test_bacs(tmp_path):
    mean, variance, model = stored("posterior/mean/"), stored("posterior/var/"), reference()
    groups = {"mean": mean, "variance": variance}
    Fitted("posterior", hash_tensors(model.state_dict()), groups).save(tmp_path)
    settings = PLAIN_SGD | {"prior.weight": 1e-5}
    adapted = lttta.adapt(model, "bacs", fitted=tmp_path, overrides=settings)
    model.load_state_dict(mean, strict=False)

    def loss(logits):
        prior = sum(
            ((value - mean[name]) ** 2 / (variance[name] + 1e-6)).sum() / 2
            for name, value in model.named_parameters()
        )
        return torch.distributions.Categorical(logits=logits).entropy().mean() + 1e-5 * prior

    expected = list(descend_by_hand(model, loss))
    torch.testing.assert_close([adapted(images) for images in BATCHES[:3]], expected)


@pytest.mark.parametrize("seed", range(3))
def test_scores(seed):
    generator = torch.Generator().manual_seed(seed)
    logits = 3 * torch.randn(50, 7, generator=generator)
    labels, scores = torch.randint(7, (50,), generator=generator), Scores()
    for rows in torch.arange(50).split(16):
        scores.update(logits[rows], labels[rows])
    expected = {
        "error": 100 * (logits.argmax(1) != labels).float().mean(),
        "nll": nn.functional.cross_entropy(logits, labels),
        "brier": (logits.softmax(1) - torch.eye(7)[labels]).square().sum(1).mean(),
        "ece": 100 * multiclass_calibration_error(logits, labels, 7, n_bins=15),
    }
    torch.testing.assert_close(scores.compute(), expected, check_dtype=False, rtol=1e-5, atol=1e-5)


def test_bf16_trains_every_parameter_and_sees_the_update():
    adapted, images = (
        lttta.adapt(tiny(), "feather_tent", precision="bf16-mixed"),
        torch.rand(4, 3, 32, 32),
    )
    first = adapted(images)
    weights = adapted._learner.weights
    assert all(gradient.any() for gradient in weights.split(weights.gradient).values())
    assert first.dtype == torch.float32 and not torch.equal(first, adapted(images))


def test_a_loss_that_is_not_finite_never_reaches_the_weights():
    model = tiny()
    model[-1].register_forward_hook(lambda layer, inputs, logits: logits * torch.inf)
    adapted = lttta.adapt(model, "tent")
    adapted(torch.rand(4, 3, 32, 32))
    weights = adapted._learner.weights
    assert torch.equal(weights.values, weights.start) and adapted.health()["skipped_updates"] == 1


def test_any_torch_optimizer():
    adapted = lttta.adapt(reference(), "tent", overrides={"optimizer": "torch.optim.RMSprop"})
    assert not torch.equal(adapted(BATCHES[0]), adapted(BATCHES[0]))


def test_a_default_trainer_adapts_while_predicting():
    module = build_module(f"{MODELS}:tiny", presets.load("feather_roid", ["cifar10c"])["model"])
    batches, adapted = list(BATCHES.float()[:3]), lttta.adapt(tiny(), "feather_roid")
    trainer = Trainer(accelerator="cpu", logger=False)
    predicted = trainer.predict(module, DataLoader(batches, batch_size=None))
    torch.testing.assert_close(predicted, [adapted(images) for images in batches])


@pytest.mark.parametrize(
    ("images", "words"),
    [
        (torch.full((2, 3, 8, 8), 255.0), "Divide by 255"),
        (torch.full((2, 3, 8, 8), -2.0), "mean and std"),
        (torch.zeros(2, 8, 8, 3), "permute"),
        (torch.zeros(3, 8, 8), "None"),
        (torch.zeros(2, 3, 8, 8, dtype=torch.int64), "uint8"),
        ([0.0], "list"),
    ],
)
def test_wrong_images_are_refused(images, words):
    with pytest.raises(InputError, match=words):
        lttta.adapt(tiny(), "source")(images)


def test_a_state_for_another_model_is_refused():
    adapted = lttta.adapt(tiny(), "tent")
    adapted(BATCHES[0])
    with pytest.raises(InputError, match="source weights"):
        lttta.adapt(tiny(seed=1), "tent").load_state_dict(adapted.state_dict())


def test_the_gate_lies_below_the_models_confidence():
    confidence = reference()(BATCHES[0]).softmax(1).amax(1).detach()
    gate = lttta.confidence_gate(reference(), BATCHES[0])
    assert gate == pytest.approx(float(confidence.quantile(0.05)) - 0.05)


@pytest.mark.parametrize(
    "options", [{"benchmark": "imagenet-c"}, {"std": [0]}, {"mean": [123]}, {"batch_size": -4}]
)
def test_wrong_options_are_refused(options):
    with pytest.raises(InputError):
        lttta.adapt(tiny(), "tent", **options)


def test_probabilities_and_copies_are_refused():
    with pytest.raises(InputError, match="softmax"):
        lttta.adapt(nn.Sequential(tiny(), nn.Softmax(1)), "tent")(BATCHES[0])
    with pytest.raises(InputError, match="state_dict"):
        copy.deepcopy(lttta.adapt(tiny(), "tent"))


def test_overrides_take_python_values():
    overrides = {"optimizer": torch.optim.SGD, "optimizer.lr": np.float64(1e-5), "freeze_top": True}
    learner = lttta.adapt(tiny(), "tent", overrides=overrides)._built((8, 8), 2)
    assert type(learner.optimizer) is torch.optim.SGD and learner.optimizer.defaults["lr"] == 1e-5
