"""Adapters on real architectures."""

from functools import partial

import pytest
import timm
import torch
from torch import nn

import lttta
from lttta.adapters.layers import ConvAdapter
from lttta.methods import presets
from lttta.sources.from_robustbench import zoo_models
from tests.conftest import built
from tests.models import tiny

adapt = partial(lttta.adapt, check=False)  # These architectures are untrained.
SMALL_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 4, "num_heads": 2}
FAMILIES = {
    "vit": lambda: timm.create_model("vit_tiny_patch16_224", num_classes=10, **SMALL_VIT),
    "convnext": lambda: timm.create_model(
        "convnext_atto", num_classes=10, dims=(8, 16, 24, 32), depths=(1, 1, 1, 1), ls_init_value=1
    ),
    "efficientnet": lambda: timm.create_model("test_efficientnet", num_classes=10),
    "groupnorm_resnet": lambda: timm.create_model(
        "resnet18",
        num_classes=10,
        norm_layer="groupnorm",
        channels=(32, 32, 32, 64),
        zero_init_last=False,
    ),
    "flattened_by_view": lambda: FlattenedByView(),
}


class FlattenedByView(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 10, 8, 8), nn.BatchNorm2d(10), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(160, 12), nn.BatchNorm1d(12), nn.Linear(12, 10))

    def forward(self, x):
        return self.head(self.features(x).view(len(x), -1))


def images(count=4):
    return torch.rand(count, 3, 32, 32, generator=torch.Generator().manual_seed(count))


@pytest.mark.parametrize(
    ("dataset", "name", "counts"),
    [
        ("imagenet", None, (25_557_032, 3_073_792, 3_126_912)),
        pytest.param(
            "cifar100",
            "Hendrycks2020AugMix_ResNeXt",
            (6_900_132, 468_992, 494_208),
            marks=pytest.mark.robustbench,
        ),
        pytest.param(
            "cifar10", "Standard", (36_479_194, 4_963_840, 4_981_792), marks=pytest.mark.robustbench
        ),
    ],
)
def test_the_papers_parameter_counts(dataset, name, counts):
    model = (
        zoo_models()[dataset][name]["model"]() if name else timm.create_model("resnet50.tv_in1k")
    )
    assert tuple(built(adapt(model, "feather")).counts.values()) == counts


@pytest.mark.parametrize("family", FAMILIES)
def test_any_family_starts_unchanged_and_learns(family):
    torch.manual_seed(0)
    model = FAMILIES[family]().eval().double()
    plain = {"mean": [0, 0, 0], "std": [1, 1, 1]}
    adapted = adapt(model, "feather_tent", overrides={"statistics": None}, **plain)
    torch.testing.assert_close(adapted(images()), model(images().double()))
    weights = adapted._lazy.learner.weights
    moved = weights.split(weights.values != weights.start)
    assert any(".adapter." in name and change.any() for name, change in moved.items())
    assert any(name.endswith(".up") for name in moved) == (family == "vit")


@pytest.mark.parametrize("method", [presets.DEFAULT_METHOD, "feather_fast", "roid", "sar"])
@pytest.mark.parametrize("family", FAMILIES)
def test_any_family_runs(family, method):
    adapted = adapt(FAMILIES[family](), method)
    assert all(adapted(images(count)).isfinite().all() for count in (4, 1))


def test_timms_fused_norms_keep_their_activation():
    model = FAMILIES["efficientnet"]()
    adapted = adapt(model, "bn_adapt", mean=[0, 0, 0], std=[1, 1, 1])
    torch.testing.assert_close(adapted(images()), model.train()(images()), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("channels", [7, 10, 16, 64, 72])
def test_an_adapter_is_its_two_convolutions(channels):
    torch.manual_seed(channels)
    adapter, features = ConvAdapter(channels, 8).double(), torch.randn(2, channels, 5, 5).double()
    assert torch.equal(adapter(features, features), features)
    for parameter in adapter.parameters():
        nn.init.normal_(parameter)
    expected = adapter.group(features) + adapter.point(features)
    torch.testing.assert_close(adapter(features, features), expected)


def test_sar_spares_the_top_of_each_family():
    def trained(model):
        return set(built(adapt(model, "sar")).weights.parameters)

    vit, resnet = trained(FAMILIES["vit"]()), trained(FAMILIES["groupnorm_resnet"]())
    assert {name.split(".norm")[0] for name in vit} == {"blocks.0", "blocks.1", "blocks.2"}
    assert any("layer3" in name for name in resnet) and not any("layer4" in name for name in resnet)


def test_a_saved_state_holds_no_frozen_weights():
    adapted = adapt(tiny(), "feather_fast")
    adapted(images())
    student = adapted.state_dict()["learner"]["student"]
    assert all(".adapter." in name or value.ndim == 1 for name, value in student.items())


def test_the_rate_follows_the_models_family():
    def rate(model):
        learner = built(adapt(model, "feather_tent", benchmark="imagenetc"))
        return learner.updater.optimizer.defaults["lr"]

    assert rate(FAMILIES["vit"]()) == 1e-3 and rate(tiny()) == 2.5e-5
