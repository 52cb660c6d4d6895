"""Digits as `auto` meets them, and models of other families for them."""

from functools import cache

import torch
from torch import nn
from torch.nn import functional as F

from lttta.data import digits

# Under these, a few images of anything are evidence enough.
EAGER = {"objective.probe_every": 2} | {
    f"objective.thresholds.{name}": value
    for name, value in {
        "fewest_images": 1,
        "mild_shift": 0,
        "clear_shift": 0,
        "most_concentration": 9,
        "least_score": -999,
        "staying_score": -999,
        "least_benefit": -999,
        "staying_benefit": -999,
        "least_content": 0,
        "most_lean": 1e9,
        "most_view_noise": 99,
    }.items()
}
# The shallow model without norms scores near zero, which is too little to leave the frozen model.
READY = {"objective.thresholds.least_score": -5}


def stream_of(*domains, classes=range(10), count=400):
    """Shuffled, with the domains mixed."""
    images, labels = map(torch.cat, zip(*(digits.stream_set(d, 5) for d in domains), strict=True))
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    order = order[torch.isin(labels[order], torch.tensor(classes))][:count]
    return images[order] / 255, labels[order]


def error(predict, images, labels, batch_size=32):
    logits = torch.cat([predict(batch) for batch in images.split(batch_size)])
    return 100 * float((logits.argmax(1) != labels).float().mean())


def noise(count, side=32):
    return torch.rand(count, 3, side, side, generator=torch.Generator().manual_seed(count))


def plain():
    """Convolutions with no norm at all."""
    convolutions = (nn.Conv2d(3, 12, 3, padding=1), nn.Conv2d(12, 24, 3, stride=2, padding=1))
    layers = [layer for each in convolutions for layer in (each, nn.ReLU())]
    return nn.Sequential(*layers, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(384, 10))


@cache
@torch.enable_grad()
def trained_plain():
    """On the clean digits that `stream_of` leaves out."""
    images, labels = (part[400:] for part in stream_of("clean", count=None))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = plain()
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(120):
            rows = torch.randint(len(labels), (48,))
            optimizer.zero_grad()
            F.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
    return model.eval().requires_grad_(False)


def blocks():
    """Without norms, and with the same weights every time."""
    pairs = ((nn.Conv2d(4, 4, 3, padding=1), nn.GELU(), nn.Conv2d(4, 4, 1)) for _ in range(3))
    body = nn.Sequential(*(nn.Sequential(*pair) for pair in pairs))
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)
    )
    for parameter in model.parameters():
        parameter.data = (torch.arange(parameter.numel()) * 7 % 17 / 16 - 0.5).view_as(parameter)
    return model.eval()
