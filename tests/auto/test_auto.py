"""What each part of `auto` promises, on a small real model and on made-up predictions."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import lttta
from lttta.auto.class_runs import ClassRuns
from lttta.auto.fixed_views import VIEWS, view
from lttta.auto.lookalike import BANDS, _merge, spectra
from lttta.auto.referee import Referee
from lttta.cli import main
from lttta.data import digits
from lttta.errors import InputError
from lttta.sources import load_source
from tests.conftest import built
from tests.models import TRAJECTORIES, Then, reference, stored, tiny, without_norms

LEARNING = {"trainable": "norms", "optimizer": "torch.optim.SGD", "optimizer.lr": 0.1}


@pytest.fixture(scope="module")
def model():
    return load_source("digits").model.requires_grad_(False)


def stream_of(domains, by_class=False):
    images, labels = map(torch.cat, zip(*(digits.stream_set(d, 5) for d in domains), strict=True))
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))[:800]
    order = order[labels[order].argsort(stable=True)] if by_class else order
    return images[order] / 255, labels[order]


def error(predict, images, labels, batch_size=32):
    logits = torch.cat([predict(batch) for batch in images.split(batch_size)])
    return 100 * float((logits.argmax(1) != labels).float().mean())


def noise(count, side=32):
    return torch.rand(count, 3, side, side, generator=torch.Generator().manual_seed(count))


@pytest.mark.parametrize(("by_class", "batch_size"), [(False, 1), (False, 300), (True, 32)])
def test_clean_digits_are_no_worse_than_frozen(model, by_class, batch_size):
    stream = [part[: 150 * batch_size] for part in stream_of(["clean"], by_class)]
    assert error(lttta.adapt(model), *stream, batch_size) <= error(model, *stream) + 1


def test_a_stream_of_one_class_falls_back(model):
    images, labels = stream_of(["clean"])
    stream, adapted = (images[labels == 4], labels[labels == 4]), lttta.adapt(model)
    assert error(lttta.adapt(model, "bn_adapt"), *stream) > 50
    assert error(adapted, *stream) <= error(model, *stream) + 1
    assert adapted.health()["fallbacks"] == 1


def test_likeness_separates_mixed_domains(model):
    stream = stream_of(["gaussian_noise", "blur", "contrast"])
    blind = lttta.adapt(model, overrides={"statistics.by_likeness": False})
    assert error(lttta.adapt(model), *stream) < min(error(m, *stream) for m in (blind, model)) - 10


def test_mirrored_digits_lose_their_vote(model):
    adapted = lttta.adapt(model)
    error(adapted, *stream_of(["clean"]))
    assert 1 <= adapted._learner.signals["views"] <= sum(not each[0] for each in VIEWS)


def test_a_change_of_domain_clears_the_past(model):
    adapted = lttta.adapt(model)
    error(adapted, *stream_of(["gaussian_noise"]))
    masses = adapted._learner.method.objective.album.masses
    assert masses.sum() > 150
    adapted(stream_of(["blur"])[0][:32])
    assert masses.sum() < 50


def filtered(classes, looks):
    """Logits that are right about two times in three, before and after the filter."""
    random = torch.Generator().manual_seed(0)
    logits = 4 * F.one_hot(classes, 10) + 2 * torch.randn(len(classes), 10, generator=random)
    runs = ClassRuns(10)
    return logits, torch.cat(list(map(runs, logits.split(20), looks.split(20))))


def test_runs_of_a_class_become_a_prior():
    classes = torch.arange(10).repeat_interleave(50)
    before, after = (z.argmax(1).ne(classes).sum() for z in filtered(classes, torch.zeros(500, 8)))
    assert after < before / 2


@pytest.mark.parametrize("seed", range(3))
def test_a_bias_that_comes_with_a_domain_is_not_taken_for_runs(seed):
    random, domains = torch.Generator().manual_seed(seed), torch.arange(4).repeat_interleave(300)
    biased = torch.rand(1200, generator=random) < 0.6
    classes = torch.where(biased, domains, torch.randint(10, (1200,), generator=random))
    assert torch.equal(*filtered(classes, 4.0 * domains[:, None].expand(-1, BANDS)))


@pytest.mark.parametrize("seed", range(3))
def test_merging_keeps_every_image_and_separate_kinds_apart(seed):
    random = np.random.default_rng(seed)
    kinds = random.integers(4, size=60)
    centres = 10 * kinds[:, None] + random.normal(size=(60, BANDS))
    members = _merge(centres, random.uniform(0.5, 5, 60), 6)
    assert members.shape == (6, 60) and (members.sum(0) == 1).all()
    assert all(len(set(kinds[row > 0])) == 1 for row in members)


@pytest.mark.parametrize("size", [(1, 1), (2, 5), (33, 20)])
def test_views_and_spectra_take_any_size(size):
    images = torch.full((2, 3, *size), 0.5)
    assert all(torch.equal(view(images, *each), images) for each in VIEWS)
    assert spectra(images).shape == (2, BANDS) and spectra(images).isfinite().all()


def test_views_together_or_in_turn_give_the_same(monkeypatch):
    def logits():
        return list(map(lttta.adapt(tiny().double()), noise(12).split(4)))

    together = logits()
    monkeypatch.setattr("lttta.auto.refereed.SMALL_BATCH", 0)
    torch.testing.assert_close(logits(), together)


def test_models_with_flat_norms_or_none():
    flat = nn.Sequential(without_norms(), nn.BatchNorm1d(10, affine=False)).eval()
    for model in (flat, without_norms()):
        for images in (noise(1), noise(20)):
            assert lttta.adapt(model, check=False)(images).isfinite().all()


@pytest.mark.parametrize("statistics", ["Lookalikes", "BatchStatistics"])
def test_learning_waits_for_enough_images_and_resumes(statistics):
    overrides = {**LEARNING, "statistics": statistics, "objective.learn_every": 8}
    overrides["objective.keep_images"] = True
    whole, resumed = (lttta.adapt(tiny(), overrides=overrides) for _ in range(2))
    batches = noise(20).split(2)
    for batch in batches[:3]:
        whole(batch)
    weights = whole._learner.weights
    assert torch.equal(weights.values, weights.start)
    resumed.load_state_dict(whole.state_dict())
    assert all(torch.equal(whole(batch), resumed(batch)) for batch in batches[3:])
    assert not torch.equal(weights.values, weights.start)


def test_bad_settings_are_refused(stream, tmp_path, capsys):
    flags = ["--method=auto", "--model.objective.views=5", f"--output={tmp_path}"]
    assert main(["test", *stream, *flags]) == 2
    assert "objective.views" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"overrides\['objective.views'\] must be from 1 to 4"):
        lttta.adapt(tiny(), overrides={"objective.views": 5})


def test_deep_norms_keep_the_source_on_a_stream_of_few_classes(model):
    images, labels = stream_of(["blur"])
    # These classes alternate, so that no runs give them away.
    order = torch.stack([(labels == digit).nonzero()[:70, 0] for digit in (2, 4)], 1).flatten()
    probing, blind = (
        lttta.adapt(model),
        lttta.adapt(model, overrides={"objective.probe_depth": False}),
    )
    errors = [error(each, images[order], labels[order], 10) for each in (probing, blind)]
    assert errors[0] < errors[1] - 20 and probing._learner.signals["shallowness"] == 1
    error(probing, images, labels)
    assert probing._learner.signals["shallowness"] < 1


def test_a_frozen_model_that_is_sure_of_one_class_for_everything_loses(model):
    images, labels = stream_of(["contrast"])
    confidence, predicted = model(images).softmax(1).max(1)
    assert predicted.bincount().max() > 0.8 * len(labels) and confidence.mean() > 0.8
    assert error(lttta.adapt(model), images, labels) < 25


def test_models_that_mostly_agree_count_alike():
    logits = torch.randn(200, 50, generator=torch.Generator().manual_seed(0))
    agreeing, differing = Referee(50), Referee(50)
    agreeing.compare(3 * logits, logits)
    differing.compare(3 * logits.roll(1, 0), logits)
    assert differing.frozen_share < 0.2 and 0.5 <= agreeing.frozen_share < 1


def test_learning_that_does_harm_is_undone(model):
    stream = stream_of(["gaussian_noise", "blur"])
    sound = lttta.adapt(model)
    error(sound, *stream)
    assert "resets" not in sound.health() and sound._learner.network.passes["backwards"]
    reckless = lttta.adapt(model, overrides={"objective.learn_every": 32, "optimizer.lr": 1.0})
    errors = [error(reckless, *stream) for _ in range(3)]
    assert reckless.health()["resets"] and errors[-1] < error(model, *stream) - 10


class ForInference(nn.Module):
    def __init__(self, habit):
        super().__init__()
        self.backbone, self.head, self.habit = tiny(), nn.Linear(10, 4), habit

    def forward(self, images):
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.habit != "no_grad"):
            features = self.backbone(images).relu()
        return self.head(features.add_(1) if self.habit == "in_place" else features)


@pytest.mark.parametrize("habit", ["no_grad", "in_place"])
def test_a_model_with_no_backward_pass_still_predicts(habit):
    overrides = {"objective.learn_every": 4, "objective.probe_depth": False}
    adapted = lttta.adapt(ForInference(habit), overrides=overrides, check=False)
    assert adapted(noise(8)).isfinite().all() and adapted.health()["failed_backwards"] == 1


def test_images_of_several_sizes_make_one_step():
    overrides = {"objective.learn_every": 8, "objective.probe_depth": False}
    adapted = lttta.adapt(tiny(), overrides=overrides)
    adapted(noise(4, 16)), adapted(noise(4, 24))
    assert adapted._learner.updated


@pytest.mark.parametrize("softening", [2, 10])
@pytest.mark.parametrize("classes", [[8], [3, 8]])
def test_a_soft_model_is_as_safe_as_a_sharp_one(model, softening, classes):
    soft = copy.deepcopy(model)
    for parameter in soft.fc.parameters():
        parameter /= softening
    images, labels = stream_of(["clean"])
    rows = torch.isin(labels, torch.tensor(classes)).nonzero()[:, 0].repeat(4)
    stream = images[rows], labels[rows]
    assert error(lttta.adapt(soft), *stream) <= error(soft, *stream) + 2


@pytest.mark.parametrize("setting", [{"objective.views": 2}, {"statistics.groups": 8}])
def test_a_state_of_other_settings_is_refused_whole(setting):
    other, adapted = lttta.adapt(tiny(), overrides=setting), lttta.adapt(tiny())
    other(noise(200)), adapted(noise(4))
    before = adapted.state_dict()["learner"]
    with pytest.raises(InputError, match="other settings"):
        adapted.load_state_dict(other.state_dict())
    after = adapted.state_dict()["learner"]
    assert after["steps"] == 1
    torch.testing.assert_close(after["student"], before["student"], rtol=0, atol=0)


def test_the_default_trains_two_adapters_and_the_norms():
    model = tiny()
    learner = built(lttta.adapt(model, overrides={"adapters.group_size": 1}))
    hosts = {name.split(".adapter.")[0] for name in learner.weights.parameters if "adapter" in name}
    assert hosts == {"2.1.conv1", "2.2.conv1"} and "1.weight" in learner.weights.parameters


@pytest.mark.parametrize(
    ("learned", "runs", "collapsed"), [(True, 0, True), (True, 1, False), (False, 0, False)]
)
def test_only_learning_is_blamed_for_a_collapse(model, learned, runs, collapsed):
    adapted = lttta.adapt(model)
    adapted(images := stream_of(["clean"])[0][:64])
    learner = adapted._learner
    learner.weights.values.add_(0.01 * learned)
    learner.method.objective.runs.tally.copy_(torch.tensor([100, 10 + 90 * runs, 10]))
    learner.health.probe(images, torch.zeros(64, 10), 1)
    assert (learner.health.collapsed_at is not None) == collapsed


def test_learning_in_pieces_gives_the_whole_batchs_step(monkeypatch):
    model = tiny().double()
    for name, layer in list(model.named_modules()):
        if isinstance(layer, nn.BatchNorm2d):
            model.set_submodule(name, nn.GroupNorm(2, 8).double())

    def gradient():
        adapted = lttta.adapt(model)
        adapted(noise(64))
        return adapted._learner.weights.gradient, adapted._learner.method.objective.learning.piece

    in_pieces, piece = gradient()
    monkeypatch.setattr("lttta.auto.learning.BACKWARD_PIECE", 64)
    assert piece < 64 and in_pieces.any()
    torch.testing.assert_close(in_pieces, gradient()[0])


@pytest.mark.parametrize(
    ("case", "overrides"),
    [
        ("default", {"objective.learn_every": 40, "objective.learn_from": 30}),
        (
            "learning",
            {"objective.learn_every": 24, "objective.probe_depth": False, "optimizer.lr": 0.05},
        ),
    ],
)
def test_the_trajectory_that_0_2_0_recorded(case, overrides):
    clean, dark, pale = stored("x")[""].flatten(0, 1).split([48, 72, 72])
    images = torch.cat([clean, dark // 3, 255 - (255 - pale.flip(1)) // 2])
    logits = torch.cat(list(map(lttta.adapt(reference(), overrides=overrides), images.split(12))))
    with np.load(TRAJECTORIES.with_name("auto_trajectories.npz")) as recorded:
        torch.testing.assert_close(logits.numpy(), recorded[case], rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "message",
    ["DefaultCPUAllocator: can't allocate memory", "CUDA error: an illegal memory access"],
)
def test_a_fault_in_the_backward_pass_is_not_taken_for_a_model_that_cannot_learn(message):
    def fail(gradient):
        raise RuntimeError(message)

    def hooked(logits):
        if logits.requires_grad:
            logits.register_hook(fail)
        return logits

    overrides = {"objective.learn_every": 4, "objective.probe_depth": False}
    with pytest.raises(RuntimeError, match=message):
        lttta.adapt(Then(tiny(), hooked), overrides=overrides)(noise(8))


def test_a_state_without_its_images_waits_for_a_whole_step():
    overrides = {"objective.learn_every": 8, "objective.probe_depth": False}
    first, loaded = (lttta.adapt(tiny(), overrides=overrides) for _ in range(2))
    first(noise(6))
    loaded.load_state_dict(first.state_dict())
    updates = [(loaded(batch), loaded._learner.updated)[1] for batch in noise(8).split(2)]
    assert updates == [False, False, False, True]
