"""One really trained model, in the forms that people write models in."""

import threading
from collections import namedtuple
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn.utils import prune

from tests.models import Then, digits

Output = namedtuple("Output", "aux_logits logits")


def returns_tuple():
    return Then(digits(), lambda logits: (logits, logits.new_zeros(len(logits), 64, 8, 8)))


def returns_named_tuple():
    return Then(digits(), lambda logits: Output(-logits, logits))


def returns_dict():
    return Then(digits(), lambda z: {"loss": None, "p": z.softmax(1), "ids": z.argmax(1), "z": z})


def returns_object():
    return Then(digits(), lambda logits: SimpleNamespace(hidden=[logits[:, :3]], logits=logits))


class FeaturesFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = digits()[:-1], digits()[-1]

    def forward(self, images):
        features = self.body(images)
        return features, self.head(features)


def ambiguous():
    return Then(digits(), lambda logits: (logits[:, :4] * 2, logits))


def grey():
    model = digits()
    weight = model.conv1.weight.sum(1, keepdim=True)
    model.conv1 = nn.Conv2d(1, 16, 3, padding=1, bias=False)
    model.conv1.weight = nn.Parameter(weight)
    return model


def one_logit():
    """Eight, against three."""
    return Then(digits(), lambda logits: logits[:, 8:9] - logits[:, 3:4])


def one_flat_logit():
    return Then(one_logit(), lambda logits: logits[:, 0])


@torch.enable_grad()
def weight_normed():
    model = digits()
    nn.utils.weight_norm(model.conv2)
    return model


@torch.enable_grad()
def pruned():
    model = digits()
    prune.identity(model.conv2, "weight")
    return model


class Untidy(nn.Module):
    """It holds a lock, a generator and its last output, and runs through a closure."""

    def __init__(self):
        super().__init__()
        self.net, self.tools = digits(), [threading.Lock(), (n for n in range(3))]
        self.run = lambda images: self.net(images)
        with torch.enable_grad():
            self(torch.zeros(2, 3, 16, 16))

    def forward(self, images):
        self.last = {"logits": self.run(images)}
        return self.last["logits"]
