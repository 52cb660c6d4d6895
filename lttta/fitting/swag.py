"""PETAL's SWAG-diagonal posterior (Maddox et al., 2019): the moments of SGD's iterates."""

import math

import torch
from torch import Tensor

from lttta.core.network import Network
from lttta.errors import InputError
from lttta.fitting.source_images import SourceImages
from lttta.fitting.training import (
    Recipe,
    compare_errors,
    estimate_statistics,
    measure_error,
    train,
)
from lttta.norms import BatchStatistics, StreamNorm

CIFAR = Recipe(
    epochs=5,
    lr=1e-2,
    batch_size=200,
    schedule=lambda step, steps: (0.08, 0.08, 0.387, 0.693, 1.0)[5 * step // steps],
    weight_decay=5e-4,
    snapshots=(2 / 5, 3 / 5, 4 / 5, 1),
)
IMAGENET = Recipe(
    epochs=2,
    lr=1e-4,
    batch_size=128,
    schedule=lambda step, steps: 1.0,
    weight_decay=5e-4,
    accumulate=2,
    snapshots=tuple(eighth / 8 for eighth in range(1, 9)),
)
BY_BENCHMARK = {
    "cifar10c": CIFAR,
    "cifar100c": CIFAR,
    "imagenetc": IMAGENET,
    "imagenet3dcc": IMAGENET,
}
LARGEST_CIFAR_SIDE = 64


def choose_recipe(benchmark: str | None, image_size: tuple[int, int]) -> Recipe:
    by_size = CIFAR if max(image_size) <= LARGEST_CIFAR_SIDE else IMAGENET
    return BY_BENCHMARK.get(benchmark or "", by_size)


def fit_posterior(
    network: Network, images: SourceImages, recipe: Recipe
) -> tuple[dict[str, dict[str, Tensor]], str]:
    """The posterior's mean and variance, and a line on how it went. BatchNorm stays in eval."""
    steps = recipe.steps(images.count)
    snapshots = {math.ceil(round(share * steps, 6)) for share in recipe.snapshots}
    if len(snapshots) < 2:
        raise InputError(
            f"A variance needs two snapshots, but {images.count:,} images give only {steps} step. "
            "Raise --fit.epochs, or lower --fit.batch_size."
        )
    before = measure_error(network, images, recipe.batch_size)
    parameters = dict(network.model.named_parameters())
    sums = {name: torch.zeros(2, *p.shape, dtype=torch.float64) for name, p in parameters.items()}
    for step in train(network, parameters.values(), images, recipe):
        if step in snapshots:
            for name, parameter in parameters.items():
                value = parameter.detach().cpu().double()
                sums[name] += torch.stack([value, value**2])

    mean, variance = {}, {}
    for name, totals in sums.items():
        first, second = totals / len(snapshots)
        mean[name] = first.to(network.dtype)
        variance[name] = (second - first**2).clamp(min=0).to(network.dtype)
    network.model.load_state_dict(mean, strict=False)
    mean |= _running_statistics(network, images, recipe.batch_size)
    network.model.load_state_dict(mean, strict=False)
    after = measure_error(network, images, recipe.batch_size)
    return {"mean": mean, "variance": variance}, compare_errors(before, after, images, recipe)


def _running_statistics(network: Network, images: SourceImages, batch: int) -> dict[str, Tensor]:
    twin = network.twin()
    BatchStatistics().install(twin.model, twin.processes)
    norms = {name: m for name, m in twin.model.named_modules() if isinstance(m, StreamNorm)}
    return estimate_statistics(twin, norms, images, batch)
