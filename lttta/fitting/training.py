"""What the posterior and the warm-up share: supervised SGD, and checks of its result."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lttta.core.network import Network
from lttta.errors import InputError
from lttta.fitting.settings import FitSettings
from lttta.fitting.source_images import SourceImages
from lttta.norms import StreamNorm

IMAGES_FOR_STATISTICS = 50_000
IMAGES_FOR_ERROR = 1_000
# A fit may raise the error on its own images by this much, beyond sampling noise.
TOLERATED_RISE = 0.1


@dataclass(frozen=True)
class Recipe:
    """SGD with momentum 0.9 on the cross-entropy.

    Attributes:
        schedule: From a step's number and the number of steps to its share of `lr`.
        accumulate: How many batches' gradients are summed for a step.
        snapshots: The shares of the run after which SWAG takes a snapshot.
    """

    epochs: int
    lr: float
    batch_size: int
    schedule: Callable[[int, int], float]
    weight_decay: float = 0.0
    accumulate: int = 1
    snapshots: tuple[float, ...] = ()

    def changed(self, settings: FitSettings) -> "Recipe":
        return replace(
            self,
            epochs=settings.epochs or self.epochs,
            lr=settings.lr or self.lr,
            batch_size=settings.batch_size or self.batch_size,
        )

    def steps(self, images: int) -> int:
        return self.epochs * math.ceil(images / (self.batch_size * self.accumulate))


def train(
    network: Network, parameters: Iterable[nn.Parameter], images: SourceImages, recipe: Recipe
) -> Iterator[int]:
    """Train these parameters alone, and yield the number of steps so far after each."""
    network.requires_grad_(False)
    moving = [parameter.requires_grad_() for parameter in parameters]
    optimizer = torch.optim.SGD(moving, recipe.lr, 0.9, weight_decay=recipe.weight_decay)
    optimizer.zero_grad()
    per_epoch, step = math.ceil(images.count / recipe.batch_size), 0
    batches = images.batches("Training", recipe.batch_size, recipe.epochs)
    for number, (inputs, labels) in enumerate(batches):
        if len(inputs):
            loss = F.cross_entropy(network(inputs), labels)
            if not loss.isfinite():
                raise diverged(f"its loss is {loss.item()} at step {step + 1}", recipe)
            loss.backward()
        within = number % per_epoch + 1
        if within % recipe.accumulate == 0 or within == per_epoch:
            share = recipe.schedule(step, recipe.steps(images.count))
            optimizer.param_groups[0]["lr"] = recipe.lr * share
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            yield step


@torch.no_grad()
def estimate_statistics(
    network: Network, norms: Mapping[str, StreamNorm], images: SourceImages, batch_size: int
) -> dict[str, Tensor]:
    """These norms' running statistics: the batches' means and unbiased variances, averaged."""
    moments: dict[str, Tensor] = {}
    counts: dict[str, int] = {}

    def record(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        mean, variance, count = network.processes.moments(inputs[0])
        if count > 1:
            both = torch.stack([mean, variance * count / (count - 1)]).cpu().double()
            moments[name] = moments.get(name, 0) + both * len(inputs[0])
            counts[name] = counts.get(name, 0) + len(inputs[0])

    norms = {name: norm for name, norm in norms.items() if norm.running_mean is not None}
    if not norms:
        return {}
    with ExitStack() as hooks:
        for name, norm in norms.items():
            hooks.enter_context(norm.register_forward_pre_hook(partial(record, name)))
        for inputs, _ in images.batches("Statistics", batch_size, most=IMAGES_FOR_STATISTICS):
            if len(inputs):
                network(inputs)
    return {
        f"{name}.{buffer}": (total / counts[name]).to(network.dtype)
        for name, totals in moments.items()
        for buffer, total in zip(("running_mean", "running_var"), totals, strict=True)
    }


@torch.no_grad()
def measure_error(network: Network, images: SourceImages, batch_size: int) -> float:
    wrong = seen = 0
    for inputs, labels in images.batches("Checking", batch_size, most=IMAGES_FOR_ERROR):
        if len(inputs):
            logits = network(inputs)
            wrong += int(((logits.argmax(1) != labels) | ~logits.isfinite().all(1)).sum())
            seen += len(inputs)
    return wrong / seen


def compare_errors(before: float, after: float, images: SourceImages, recipe: Recipe) -> str:
    """The change in words. A model can be ruined while its loss stays finite."""
    change = f"error on the source images went from {before:.1%} to {after:.1%}"
    if after > before + TOLERATED_RISE + min(images.count, IMAGES_FOR_ERROR) ** -0.5:
        raise diverged(f"the {change}", recipe)
    return f"The {change}."


def diverged(cause: str, recipe: Recipe) -> InputError:
    return InputError(
        f"The fit diverged or fell short, and nothing was saved: {cause}. Try a --fit.lr below "
        f"{recipe.lr:g}, more --fit.epochs than {recipe.epochs}, or more images; and check that "
        "the labels are the model's classes."
    )
