import copy
import math
from functools import partial

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models.resnet import BasicBlock, Bottleneck, ResNet

from lttta.adapters import EcoTTA
from lttta.core.learner import Learner
from lttta.core.method import Method
from lttta.errors import InputError
from lttta.norms import BatchStatistics
from lttta.objectives import Entropy
from lttta.sources import Source, from_robustbench


class Skip(nn.Sequential):
    def forward(self, features):
        return features + super().forward(features)


def tiny():
    torch.manual_seed(0)
    widen = nn.Sequential(nn.Conv2d(4, 8, 1, 2), nn.BatchNorm2d(8))
    blocks = [BasicBlock(4, 4), BasicBlock(4, 8, 2, widen), Skip(nn.Conv2d(8, 8, 3, padding=1))]
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
    head[2].weight.data *= 30
    return nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), *blocks, head)


def learner_for(model, side=8, margin=0.4, precision="32-true", **options):
    method = Method(
        adapters=EcoTTA(**options),
        trainable="adapters_only",
        statistics=BatchStatistics(),
        objective=Entropy(margin),
        optimizer=partial(torch.optim.SGD, lr=0.1),
    )
    source, cpu = Source(model.eval(), "test"), torch.device("cpu")
    return Learner(source, method, (side, side), 8, cpu, precision, fitting=True)


def by_the_equations(model, new, images, margin):
    """Logits, and entropy over the confident images plus half of each part's distance."""

    def norm(features, name):
        return F.batch_norm(features, None, None, new[f"{name}.weight"], new[f"{name}.bias"], True)

    def meta(name, stride, entering, leaving):
        side = F.conv2d(entering, new[f"{name}.conv.weight"], None, stride, padding=1)
        return norm(leaving, f"{name}.norm") + norm(side, f"{name}.conv_norm").relu()

    features, distance = model[0](images), 0
    for part, name, stride in ((model[1:3], "2.meta", 2), (model[3], "3.0.meta", 1)):
        leaving = part(features)
        alone = meta(name, stride, features.detach(), leaving.detach())
        distance += (alone - leaving.detach()).abs().mean()
        features = meta(name, stride, features, leaving)
    logits = model[4](features)
    entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
    confident = entropy[entropy < margin * math.log(5)]
    return logits, distance / 2 + (confident.mean() if len(confident) else 0), len(confident)


@pytest.mark.parametrize("margin", [0.2, 0.0])
def test_steps_follow_the_equations(margin):
    reference = tiny().double().train()
    learner = learner_for(tiny(), margin=margin, precision="64-true", parts=[2, 1])
    new = {
        name: p.detach().clone().requires_grad_() for name, p in learner.weights.parameters.items()
    }
    counts = []
    for images in torch.rand(3, 8, 3, 8, 8, dtype=torch.float64):
        logits, loss, count = by_the_equations(reference, new, images, margin)
        counts.append(count)
        for parameter, gradient in zip(
            new.values(), torch.autograd.grad(loss, list(new.values())), strict=True
        ):
            parameter.data -= 0.1 * gradient
        torch.testing.assert_close(learner.step(images), logits, atol=1e-9, rtol=0)
        torch.testing.assert_close(learner.weights.parameters, new, atol=1e-9, rtol=0)
    assert any(0 < count < 8 for count in counts) if margin else not any(counts)


def test_the_source_keeps_its_names_and_values_and_twins_are_independent():
    before = copy.deepcopy(tiny().state_dict())
    learner = learner_for(tiny(), precision="bf16-mixed")
    twin, images = learner.network.twin(), torch.rand(8, 3, 8, 8)
    learner.weights.bind(twin, learner.weights.start)
    first = learner.step(images)
    after = learner.network.model.state_dict()
    assert all(torch.equal(after[name], value) for name, value in before.items())
    assert torch.equal(twin(images), first) and not torch.equal(learner.step(images), first)


def wide_resnet():
    from_robustbench.zoo_models()
    from robustbench.model_zoo.architectures.wide_resnet import WideResNet

    return WideResNet(depth=28, widen_factor=1)


def resnext():
    return from_robustbench.zoo_models()["cifar100"]["Hendrycks2020AugMix_ResNeXt"]["model"]()


@pytest.mark.parametrize(
    ("build", "ends"),
    [
        pytest.param(
            wide_resnet,
            "block1.layer.1 block1.layer.3 block2.layer.1 block2.layer.3 block3.layer.3",
            marks=pytest.mark.robustbench,
        ),
        (
            partial(ResNet, Bottleneck, [3, 4, 6, 3], width_per_group=4),
            "layer1.1 layer2.0 layer3.0 layer3.4 layer4.2",
        ),
        pytest.param(
            resnext, "stage_1.1 stage_2.0 stage_2.2 stage_3.2", marks=pytest.mark.robustbench
        ),
        (partial(timm.create_model, "resnet10t"), "layer1.0 layer2.0 layer3.0 layer4.0"),
    ],
)
def test_parts_follow_the_model(build, ends):
    learner = learner_for(build(), side=32)
    names = [name for name, _ in learner.network.model.named_modules() if name.endswith(".meta")]
    assert names == [f"{end}.meta" for end in ends.split()]
    with torch.no_grad():
        assert learner.network(torch.rand(2, 3, 32, 32)).isfinite().all()


@pytest.mark.parametrize(
    ("build", "options", "cause"),
    [
        (lambda: nn.Sequential(nn.Conv2d(3, 8, 3), tiny()[4]), {}, "residual blocks.*feather"),
        (partial(timm.create_model, "test_vit", img_size=16), {}, "residual blocks.*feather"),
        (tiny, {"parts": [2, 2]}, "add up to 3"),
        (tiny, {"parts": [3, 0]}, "add up to 3"),
    ],
)
def test_what_cannot_be_cut_into_parts_is_refused(build, options, cause):
    with pytest.raises(InputError, match=cause):
        learner_for(build(), side=16, **options)
