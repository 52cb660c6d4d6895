"""Single steps against their equations, and the Python API's guards."""

import copy
import re

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from torch import nn
from torch.utils.data import DataLoader
from torchmetrics.functional.classification import multiclass_calibration_error

import lttta
from lttta.callbacks.metrics import Scores
from lttta.core.fit_file import Fitted
from lttta.core.parts import LearnerView, Objective, Outcome, Prior
from lttta.core.source import hash_tensors
from lttta.data import digits as data
from lttta.errors import InputError
from lttta.methods import presets
from tests.conftest import MODELS, built
from tests.every_preset import build_module
from tests.models import digits, no_running_statistics, reference, stored, tiny, without_norms

PLAIN_SGD = {"optimizer": {"class_path": "torch.optim.SGD", "init_args": {"lr": 0.1}}}
RESTORE_ALL = {"restoration.probability": 1, "teacher.decay": 0.5, "objective.views": 1}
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
    adapted = lttta.adapt(model, "tent", check=False)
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


def test_the_gate_lets_source_batches_through_and_fires_under_a_shift():
    model, (images, _) = digits(), data.training_set()
    gate = lttta.confidence_gate(model, images[:200])
    confidence = model(images[:200] / 255).softmax(1).amax(1)
    assert (confidence < gate + 0.05).sum() == 10

    def fires(images):
        overrides = {"objective.gate": gate, "objective.views": 1, "statistics": None}
        adapted = lttta.adapt(model, "cotta", overrides=overrides)
        adapted(images)
        return adapted._learner.signals["gate_fired"]

    assert not fires(images[200:400]) and fires(images[200:400] // 2 + 40)


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("tent", {"benchmark": "imagenet-c"}, "Did you mean 'imagenetc'"),
        ("tent", {"std": [0]}, "`std` must be above 0"),
        ("tent", {"mean": [123]}, "`mean` takes one value or three"),
        ("tent", {"batch_size": -4}, "batch_size 1 or more"),
        ("tent", {"overrides": {"optimiser.lr": 1}}, "optimiser.lr"),
        ("tent", {"overrides": {"optimizer.lr": -1}}, "overrides['optimizer']"),
        ("tent", {"overrides": {"optimizer": None}}, "overrides['objective']"),
        ("tent", {"overrides": {"trainable": "adapters"}}, "overrides={'adapters': 'Feather'}"),
        ("feather", {"overrides": {"teacher": None}}, "overrides={'teacher': 'EMATeacher'}"),
        ("feather", {"overrides": {"teacher.decay": 2}}, "overrides['teacher.decay']"),
        ("feather", {"overrides": {"adapters.layers": ["x"]}}, "overrides['adapters.layers']"),
        ("eata", {}, "fitted='DIR'"),
    ],
)
def test_refusals_name_pythons_arguments(method, options, words):
    with pytest.raises(InputError) as refusal:
        lttta.adapt(tiny(), method, **options)(BATCHES[0])
    assert words in str(refusal.value) and "--model" not in str(refusal.value)


@pytest.mark.parametrize("method", ["bn_adapt", "tent", "note", "ecotta", "feather"])
def test_a_model_that_does_not_suit_is_told_the_method_in_pythons_words(method):
    with pytest.raises(InputError, match="method='|fitted='"):
        lttta.adapt(without_norms(), method)(BATCHES[0])


@pytest.mark.parametrize("method", ["auto", "tent", "source"])
def test_a_model_that_cannot_take_one_image_refuses_it_and_goes_on(method):
    adapted, images = lttta.adapt(no_running_statistics(), method), torch.rand(8, 3, 32, 32)
    for _ in range(2):
        with pytest.raises(InputError, match="batch of one image"):
            adapted(images[:1])
        assert adapted(images).isfinite().all()
    assert adapted._learner.steps == 2


def test_the_callbacks_act_within_the_step_in_their_order():
    adapted, images = lttta.adapt(tiny(), "cotta", overrides=RESTORE_ALL), BATCHES[0]
    adapted(images)
    learner = adapted._learner
    # The teacher took the update, and only then was the student restored.
    assert not learner.weights.moved()
    assert not torch.equal(learner.method.teacher.values, learner.weights.start)
    assert all(isinstance(each, Callback) for each in learner.method.callbacks)


def test_the_manual_lists_the_protocol_that_parts_see():
    members = {name for name in vars(LearnerView) if not name.startswith("_")}
    page = (MODELS.parents[1] / "docs/own-method.md").read_text()
    assert set(re.findall(r"`learner\.(\w+)", page)) == members


def test_probabilities_and_copies_are_refused():
    with pytest.raises(InputError, match="softmax"):
        lttta.adapt(nn.Sequential(tiny(), nn.Softmax(1)), "tent")(BATCHES[0])
    with pytest.raises(InputError, match="state_dict"):
        copy.deepcopy(lttta.adapt(tiny(), "tent"))


def test_overrides_take_python_values():
    overrides = {"optimizer": torch.optim.SGD, "optimizer.lr": np.float64(1e-5), "freeze_top": True}
    learner = built(lttta.adapt(tiny(), "tent", overrides=overrides))
    assert type(learner.optimizer) is torch.optim.SGD and learner.optimizer.defaults["lr"] == 1e-5


class Remembering(Objective):
    """Empty at first, and so false."""

    def __init__(self):
        super().__init__()
        self.register_buffer("last", None)

    def __len__(self):
        return 0 if self.last is None else len(self.last)

    def forward(self, learner, images):
        logits = learner.network(images)
        before, self.last = self.last, logits.detach()
        return Outcome(logits if before is None else logits + before, [logits.square().mean()])


class Uniform(Prior):
    def stiffness(self, fitted, weights):
        return torch.full_like(weights.values, self.weight)


def test_a_users_objective_is_called_and_reset_whatever_its_memory():
    adapted = lttta.adapt(reference(), "tent", overrides={"objective": Remembering})
    first = [adapted(images) for images in BATCHES[:2]]
    assert adapted._learner.weights.moved()
    adapted.reset()
    torch.testing.assert_close([adapted(images) for images in BATCHES[:2]], first)


def test_a_users_prior_needs_no_fitted_file():
    def distance(weight):
        overrides = PLAIN_SGD | {"prior": Uniform, "prior.weight": weight}
        adapted = lttta.adapt(reference(), "tent", overrides=overrides)
        list(map(adapted, BATCHES))
        return (adapted._learner.weights.values - adapted._learner.weights.start).norm()

    assert distance(5) < distance(0) / 2


def test_draws_differ_by_seed_step_and_purpose():
    draws = set()
    for seed in (0, 1):
        adapted = lttta.adapt(tiny(), "source", seed=seed)
        for images in BATCHES[:2]:
            adapted(images)
            draws |= {adapted._learner.random(*key).random() for key in (["a"], ["b"], ["a", 1])}
    assert len(draws) == 12


@pytest.mark.parametrize("form", [float, lambda value: torch.full((1, 3, 1, 1), value), np.float32])
def test_mean_and_std_are_applied_in_any_form(form):
    adapted = lttta.adapt(reference(), "source", mean=form(0.25), std=form(0.5), check=False)
    torch.testing.assert_close(adapted(BATCHES[0]), reference()((BATCHES[0] - 0.25) / 0.5))
