"""Centred logits: the offset, the scale and the clusters."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import lttta
from lttta.auto.centring import Centring
from lttta.auto.clusters import Clusters
from lttta.auto.spectra import BANDS
from lttta.auto.window import Window
from tests.auto.streams import EAGER, READY, error, noise, plain, stream_of, trained_plain
from tests.models import Then

SEEDS = pytest.mark.parametrize("seed", range(3))
BOTH = pytest.mark.parametrize("method", ["auto", "auto_fast"])


def through_clusters(seed, present, classes=6, related=True, batch=32):
    """The errors before and after, where the logits are noisy and the features less so."""
    random = torch.Generator().manual_seed(seed)
    labels = torch.randint(present, (384,), generator=random)
    features = torch.randn(classes, 32, generator=random)[labels]
    features += torch.randn(features.shape, generator=random)
    logits = 1.5 * torch.eye(classes)[labels] + torch.randn(384, classes, generator=random)
    features = (
        torch.cat([features, logits], 1)
        if related
        else features[torch.randperm(384, generator=random)]
    )
    clusters, offset = Clusters(6), torch.zeros(classes)
    pairs = zip(features.split(batch), logits.split(batch), strict=True)
    changed = torch.cat([z + clusters(h, z, offset, 8, 256) for h, z in pairs])
    return [error(lambda same: same, each, labels) for each in (logits, changed)]


@SEEDS
@pytest.mark.parametrize("batch", [1, 32])
def test_clusters_mend_noisy_logits(seed, batch):
    before, after = through_clusters(seed, 6, batch=batch)
    assert after < before / 2


@SEEDS
@pytest.mark.parametrize("present", [1, 2])
def test_clusters_do_not_split_few_classes(seed, present):
    before, after = through_clusters(seed, present)
    assert after < before + 2


@SEEDS
def test_features_that_do_not_explain_the_logits_get_no_say(seed):
    before, after = through_clusters(seed, 6, related=False)
    assert after == pytest.approx(before, abs=1)


@SEEDS
def test_there_are_no_votes_while_the_mix_of_classes_changes(seed):
    random, clusters = torch.Generator().manual_seed(seed), Clusters(6)
    labels = torch.cat([torch.randint(6, (200,), generator=random), torch.zeros(32).long()])
    logits = 3 * torch.eye(6)[labels] + torch.randn(232, 6, generator=random)
    mixed, narrowed = (clusters(z, z, torch.zeros(6), 8, 256) for z in logits.split(200))
    assert mixed.any() and not narrowed.any()


@SEEDS
def test_clusters_wait_for_several_images_a_class(seed):
    before, after = through_clusters(seed, 90, classes=90)
    assert after == before


@SEEDS
def test_with_all_classes_rare_none_stands_out_by_its_mean_or_its_deviation(seed):
    random, window, centring = (
        np.random.default_rng(seed),
        Window(256, 500),
        Centring(500, 256, 8, Clusters(6)),
    )
    logits = random.normal(size=(200, 500)).astype(np.float32)
    logits[:, 0], logits[:, 1] = logits[:, 0] + 3, logits[:, 1] * 5
    slots = window.admit(np.zeros((200, BANDS)))
    for kind in ("frozen", "early", "control"):
        window.record(kind, slots, logits)
    centring.measure(window, 1, 1, all_rare=True)
    after = centring(torch.from_numpy(logits), torch.ones(200, 1), 200).argmax(1)
    assert (logits.argmax(1) < 2).sum() > 100 and (after < 2).sum() < 10


@BOTH
def test_a_model_without_norms_gains_by_its_clusters(method):
    stream, settings = stream_of("fog", count=600), READY | {"objective.cluster_weight": 0}
    adapted, without = (
        lttta.adapt(trained_plain(), method, overrides=o) for o in (READY, settings)
    )
    assert error(adapted, *stream) < error(without, *stream) - 3
    assert "centred logits" in adapted.status()


@BOTH
def test_a_lean_that_moves_no_prediction_is_left(method):
    model, stream = trained_plain(), stream_of("gaussian_noise", count=600)
    assert error(lttta.adapt(model, method), *stream) <= error(model, *stream) + 1


@BOTH
def test_a_state_carries_on_between_two_fits(method):
    images = stream_of("fog", count=200)[0].split(5)
    unbroken, resumed = (lttta.adapt(trained_plain(), method, overrides=READY) for _ in range(2))
    list(map(unbroken, images[:33]))
    resumed.load_state_dict(unbroken.state_dict())
    assert all(torch.equal(unbroken(batch), resumed(batch)) for batch in images[33:])
    assert "centred logits" in resumed.status()


@pytest.mark.parametrize("mask", [-1e9, -torch.inf])
def test_a_masked_class_joins_no_cluster(mask):
    masked = Then(trained_plain(), lambda logits: logits.index_fill(1, torch.tensor([0]), mask))
    adapted, (images, labels) = (
        lttta.adapt(masked, overrides=READY, check=False),
        stream_of("fog", classes=range(1, 10)),
    )
    logits = torch.cat([adapted(batch) for batch in images.split(32)])
    assert (logits[:, 0] < -1e6).all()
    assert error(lambda same: same, logits, labels) < error(masked, images, labels) - 5


class Prompted(nn.Module):
    """Its last layer sees the classes' prompts, and no image."""

    def __init__(self):
        super().__init__()
        self.images, self.text = nn.Sequential(nn.AvgPool2d(2), plain()), nn.Linear(3, 10)
        self.prompts = nn.Parameter(torch.randn(6, 3))

    def forward(self, images):
        return self.images(images) @ self.text(self.prompts).T


class Called(nn.Module):
    """Its last layer is called in a way of its own."""

    def __init__(self, call):
        super().__init__()
        self.first, self.last, self.call = nn.Linear(3072, 6), nn.Linear(6, 6), call

    def forward(self, images):
        logits = self.first(images.flatten(1))
        return logits + self.call(self.last, logits).sum(0) / 1000


HEADS = {
    "by keyword": lambda: Called(lambda last, z: last(input=z)),
    "sometimes": lambda: Called(lambda last, z: last(z) if len(z) % 2 == 0 else z),
    "on no rows": lambda: Called(lambda last, z: last(z[:0])),
    "convolution": lambda: nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 6, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    ),
    "tokens": lambda: Then(nn.Sequential(nn.Flatten(1, 2), nn.Linear(32, 6)), lambda z: z.mean(1)),
    "wide": lambda: nn.Sequential(nn.Flatten(), nn.Linear(3072, 6)),
    "prompts": Prompted,
    "none": lambda: Then(nn.Flatten(), lambda pixels: pixels[:, :6] + torch.arange(6) / 4),
}


@pytest.mark.parametrize("head", HEADS)
def test_any_head_gives_features_or_is_only_centred(head):
    torch.manual_seed(0)
    adapted = lttta.adapt(HEADS[head]().eval(), overrides=EAGER, check=False)
    assert all(adapted(noise(count)).isfinite().all() for count in (40, 6, 1, 2, 33))
    assert "centred logits" in adapted.status()


@BOTH
def test_a_stream_that_narrows_to_one_class_is_no_worse_over_the_choices_of_class(method):
    model, losses = trained_plain(), []
    ready, adapted = (lttta.adapt(model, method, overrides=o) for o in (READY, {}))
    error(ready, *stream_of("fog", count=300))
    assert "centred logits" in ready.status()
    saved = copy.deepcopy(ready.state_dict())
    for label in range(10):
        adapted.load_state_dict(saved)
        narrow = stream_of("fog", classes=(label,))
        losses += [error(adapted, *narrow) - error(model, *narrow)]
    assert np.mean(losses) <= 1


@BOTH
@SEEDS
def test_evenly_spread_classes_are_centred_on_their_own_mean_whatever_the_controls(method, seed):
    """The model cancels a background, which gives images that are upside down a strong lean."""
    torch.manual_seed(seed)
    templates, (background, shift) = torch.randn(200, 3, 16, 16), torch.randn(2, 3, 16, 16)
    model = nn.Sequential(nn.Flatten(), nn.Linear(768, 200))
    model[1].weight.data = templates.flatten(1)
    model[1].bias.data = -templates.flatten(1) @ (0.5 + 0.08 * background).flatten()
    labels = torch.randint(200, (160,))
    varied = 0.15 * templates[labels] + torch.randn(160, 3, 16, 16) + 0.75 * shift
    images = 0.5 + 0.08 * background + 0.02 * varied
    adapted = lttta.adapt(model, method, check=False)
    assert error(adapted, images, labels) <= error(model, images, labels)
    assert "centred logits" in adapted.status()
