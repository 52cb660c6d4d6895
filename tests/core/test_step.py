"""Single steps against their equations, and what the step promises to parts."""

import re

import torch
from lightning.pytorch import Callback

import lttta
from lttta.core.fit_file import Fitted
from lttta.core.parts import LearnerView, Objective, Outcome, Prior
from lttta.core.source import hash_tensors
from tests.conftest import MODELS
from tests.models import reference, stored, tiny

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


def test_bf16_trains_every_parameter_and_sees_the_update():
    adapted, images = (
        lttta.adapt(tiny(), "feather_tent", precision="bf16-mixed"),
        torch.rand(4, 3, 32, 32),
    )
    first = adapted(images)
    weights = adapted._lazy.learner.weights
    assert all(gradient.any() for gradient in weights.split(weights.gradient).values())
    assert first.dtype == torch.float32 and not torch.equal(first, adapted(images))


def test_a_loss_that_is_not_finite_never_reaches_the_weights():
    model = tiny()
    model[-1].register_forward_hook(lambda layer, inputs, logits: logits * torch.inf)
    adapted = lttta.adapt(model, "tent", check=False)
    adapted(torch.rand(4, 3, 32, 32))
    weights = adapted._lazy.learner.weights
    assert torch.equal(weights.values, weights.start) and adapted.health()["skipped_updates"] == 1


def test_any_torch_optimizer():
    adapted = lttta.adapt(reference(), "tent", overrides={"optimizer": "torch.optim.RMSprop"})
    assert not torch.equal(adapted(BATCHES[0]), adapted(BATCHES[0]))


def test_the_callbacks_act_within_the_step_in_their_order():
    adapted, images = lttta.adapt(tiny(), "cotta", overrides=RESTORE_ALL), BATCHES[0]
    adapted(images)
    learner = adapted._lazy.learner
    # The teacher took the update, and only then was the student restored.
    assert not learner.weights.moved()
    assert not torch.equal(learner.method.teacher.values, learner.weights.start)
    assert all(isinstance(each, Callback) for each in learner.method.callbacks)


def test_the_manual_lists_the_protocol_that_parts_see():
    members = {name for name in vars(LearnerView) if not name.startswith("_")}
    page = (MODELS.parents[1] / "docs/own-method.md").read_text()
    assert set(re.findall(r"`learner\.(\w+)", page)) == members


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
    assert adapted._lazy.learner.weights.moved()
    adapted.reset()
    torch.testing.assert_close([adapted(images) for images in BATCHES[:2]], first)


def test_a_users_prior_needs_no_fitted_file():
    def distance(weight):
        overrides = PLAIN_SGD | {"prior": Uniform, "prior.weight": weight}
        adapted = lttta.adapt(reference(), "tent", overrides=overrides)
        list(map(adapted, BATCHES))
        return (adapted._lazy.learner.weights.values - adapted._lazy.learner.weights.start).norm()

    assert distance(5) < distance(0) / 2


def test_draws_differ_by_seed_step_and_purpose():
    draws = set()
    for seed in (0, 1):
        adapted = lttta.adapt(tiny(), "source", seed=seed)
        for images in BATCHES[:2]:
            adapted(images)
            draws |= {
                adapted._lazy.learner.random(*key).random() for key in (["a"], ["b"], ["a", 1])
            }
    assert len(draws) == 12


class AlwaysSure(Objective):
    def forward(self, learner, images):
        learner.signals["selected_entropy"] = 0.01
        return Outcome(logits := learner.network(images), [logits.square().mean()])


def test_recovery_takes_a_users_plain_number():
    adapted = lttta.adapt(reference(), "sar", overrides={"objective": AlwaysSure})
    list(map(adapted, BATCHES[:3]))
    assert adapted.health()["resets"] == 3 and not adapted._lazy.learner.weights.moved()
