"""Really trained models that segment and tag, and the scenes that they work on."""

from functools import cache

import torch
from torch import nn
from torch.nn import functional as F

from tests.auto.streams import stream_of
from tests.models import Then, digits

COLOURS = torch.tensor([[0.75, 0.3, 0.3], [0.3, 0.75, 0.3], [0.3, 0.3, 0.75], [0.25, 0.25, 0.25]])


def scenes(count, size=(24, 32), seed=0):
    """Patches of four noisy colours, and each pixel's class."""
    random = torch.Generator().manual_seed(seed)
    coarse = torch.randint(4, (count, 1, 3, 4), generator=random).float()
    masks = F.interpolate(coarse, size)[:, 0].long()
    images = COLOURS[masks].movedim(-1, 1) + 0.05 * torch.randn(count, 3, *size, generator=random)
    return images.clamp(0, 1), masks


def _network():
    widths = (3, 8, 8, 8, 8, 8)
    layers = [
        layer
        for narrow, wide in zip(widths, widths[1:], strict=False)
        for layer in (nn.Conv2d(narrow, wide, 1, bias=False), nn.BatchNorm2d(wide), nn.ReLU())
    ]
    return nn.Sequential(nn.AvgPool2d(2), *layers, nn.Conv2d(8, 4, 1))


@cache
@torch.enable_grad()
def _trained():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = _network()
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for seed in range(100, 160):
        images, masks = scenes(8, seed=seed)
        optimizer.zero_grad()
        F.cross_entropy(model(images), masks[:, ::2, ::2]).backward()
        optimizer.step()
    return model.state_dict()


def segmenter():
    """At a stride of 2."""
    model = _network()
    model.load_state_dict(_trained())
    return model.eval().requires_grad_(False)


def like_torchvision():
    return Then(segmenter(), lambda logits: {"aux": -logits, "out": logits})


def binary():
    """Red, against all else."""
    return Then(segmenter(), lambda logits: logits[:, :1] - logits[:, 1:].amax(1, True))


def two_logits():
    return Then(binary(), lambda logit: torch.cat([-logit, logit], 1))


TAGS = {"even": (0, 2, 4, 6, 8), "large": (5, 6, 7, 8, 9), "round one": (0, 6, 8, 9), "seven": (7,)}


def tags_of(labels):
    return torch.stack([torch.isin(labels, torch.tensor(each)) for each in TAGS.values()], 1).long()


def tagger():
    """The digits' net, with a last layer that is fitted to the tags."""
    model = digits()
    model.fc = nn.Linear(64, len(TAGS))
    model.fc.load_state_dict(_tag_head())
    return model.requires_grad_(False)


@cache
@torch.enable_grad()
def _tag_head():
    images, labels = (part[400:] for part in stream_of("clean", count=None))
    features, head = digits()[:-1](images).detach(), nn.Linear(64, len(TAGS))
    nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)
    optimizer = torch.optim.Adam(head.parameters(), 0.1)
    for _ in range(200):
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(head(features), tags_of(labels).float()).backward()
        optimizer.step()
    return head.state_dict()


class Stiff(nn.Module):
    """Like a U-Net, it fails unless the sides are multiples of 8."""

    def __init__(self):
        super().__init__()
        self.net = segmenter()

    def forward(self, images):
        return self.net(images + 0 * F.interpolate(F.avg_pool2d(images, 8), scale_factor=8))


class OneSize(Stiff):
    def forward(self, images):
        return self.net(images + torch.zeros(24, 32).to(images))
