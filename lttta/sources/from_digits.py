"""`digits`: the quickstart's small net, trained on the spot on handwritten digits."""

from collections import OrderedDict
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.core.source import Source
from lttta.data.digits import training_set
from lttta.sources.request import Request

EPOCHS, BATCH_SIZE, PEAK_RATE = 10, 50, 1e-2


def load(name: str, request: Request) -> Source:
    model = _network()
    if request.weights is None:
        model.load_state_dict(_trained_weights())
    else:
        request.weights.load_into(model)
    return Source(model, "digits", input_size=16, class_names=list("0123456789"))


def _network() -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, (narrow, wide, stride) in enumerate([(3, 16, 1), (16, 32, 2), (32, 64, 2)], 1):
        layers[f"conv{number}"] = nn.Conv2d(narrow, wide, 3, stride, padding=1, bias=False)
        layers[f"bn{number}"] = nn.BatchNorm2d(wide)
        layers[f"relu{number}"] = nn.ReLU()
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(64, 10))
    return nn.Sequential(layers)


@cache
def _trained_weights() -> dict[str, Tensor]:
    # Sums round differently on each number of threads, which would change the weights' hash.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            return _train(_network()).state_dict()
    finally:
        torch.set_num_threads(threads)


def _train(model: nn.Module) -> nn.Module:
    pixels, labels = map(torch.as_tensor, training_set())
    images = pixels / 255
    batches = [b for _ in range(EPOCHS) for b in torch.randperm(len(images)).split(BATCH_SIZE)]
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, PEAK_RATE, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(images[batch]), labels[batch].long()).backward()
        optimizer.step()
        schedule.step()
    return model
