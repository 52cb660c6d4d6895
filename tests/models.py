"""Tiny models, as factories for --model.source."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from lttta.sources import load_source

# Recorded by running the methods' authors' own code on Reference, in float64, for 8 batches of 24
# synthetic images. Views were replaced by flips, and random masks by the stored ones.
TRAJECTORIES = Path(__file__).with_name("trajectories.npz")


def stored(prefix):
    with np.load(TRAJECTORIES) as file:
        keys = [key for key in file if key.startswith(prefix)]
        return {key.removeprefix(prefix): torch.from_numpy(file[key]) for key in keys}


class Reference(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 8, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(8)
        self.conv2 = nn.Conv2d(8, 16, 3, stride=2, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(16)
        self.fc = nn.Linear(16, 10)

    def forward(self, x):
        x = self.bn1(self.conv1(x)).relu()
        return self.fc(self.bn2(self.conv2(x)).relu().mean((2, 3)))


def reference():
    model = Reference().double()
    model.load_state_dict(stored("init/"), strict=False)
    return model.eval()


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)

    def forward(self, x):
        return (x + self.bn1(self.conv1(x))).relu()


def tiny(classes=10, seed=0):
    """A residual net with sharp predictions, so that confidence filters let images through."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = nn.Sequential(
            nn.Conv2d(3, 8, 4, stride=4, bias=False),
            nn.BatchNorm2d(8),
            nn.Sequential(*(Block(8) for _ in range(4))),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(8, classes),
        )
    # The statistics of images with a mean of 0.5, as if it had been trained on those.
    model[1].running_mean.copy_(model[0].weight.data.sum((1, 2, 3)) / 2)
    model[1].running_var.fill_(0.05)
    head = model[-1].weight.data
    head.sub_(head.mean(1, keepdim=True)).mul_(20)
    return model.eval()


def other():
    return tiny(seed=1)


def tiny100():
    return tiny(100)


def tiny1000():
    return tiny(1000)


def without_norms():
    model = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 10))
    model[-1].weight.data.mul_(3)
    return model


def bare():
    """Its first norm's statistics are those of normalized images, which it does not make itself."""
    model = reference()
    model.bn1.running_mean.zero_()
    model.bn1.running_var.mul_(20)
    return model


def digits():
    """A really trained model, for 16x16 pixels in [0, 1]."""
    return load_source("digits").model


class Then(nn.Module):
    def __init__(self, model, finish):
        super().__init__()
        self.model, self.finish = model, finish

    def forward(self, images):
        return self.finish(self.model(images))


def squeezing():
    return Then(tiny(), torch.squeeze)


def squeezing_inside():
    """Its last norm refuses the one dimension that `squeeze` leaves of one image."""
    body, norm = tiny(), nn.BatchNorm1d(8)
    return nn.Sequential(Then(body[:-2], lambda pooled: pooled.squeeze()), norm, body[-1]).eval()


def no_running_statistics():
    model = tiny()
    return model.insert(-1, nn.BatchNorm1d(8, track_running_stats=False))


def segmenter():
    """`tiny`, with its last layer at each position: logits at a stride of 4."""
    model, head = tiny(), nn.Conv2d(8, 10, 1)
    head.load_state_dict({"weight": model[-1].weight[..., None, None], "bias": model[-1].bias})
    return nn.Sequential(*model[:3], head).eval()
