"""EcoTTA's warm-up: labelled training of the added layers, with the source model frozen."""

from torch import Tensor

from lttta.core.learner import Learner
from lttta.fitting.source_images import SourceImages
from lttta.fitting.training import (
    Recipe,
    compare_errors,
    estimate_statistics,
    measure_error,
    train,
)
from lttta.norms import StreamNorm


def _schedule(step: int, steps: int) -> float:
    """A ramp over the first of ten epochs, then a fifth after the third, sixth and eighth."""
    drops = sum(10 * step >= epoch * steps for epoch in (3, 6, 8))
    return min(1.0, 10 * (step + 1) / steps) * 0.2**drops


RECIPE = Recipe(epochs=10, lr=0.05, batch_size=64, schedule=_schedule)


def warm_up(
    learner: Learner, images: SourceImages, recipe: Recipe
) -> tuple[dict[str, dict[str, Tensor]], str]:
    """The added layers' parameters and buffers, and a line on how it went."""
    network, model = learner.network, learner.network.model
    source_layers = dict(learner.frozen.model.named_modules(remove_duplicate=False))
    added = {name for name in model.state_dict() if name.rpartition(".")[0] not in source_layers}
    before = measure_error(learner.frozen, images, recipe.batch_size)
    parameters = [parameter for name, parameter in model.named_parameters() if name in added]
    for _ in train(network, parameters, images, recipe):
        pass
    norms = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, StreamNorm) and f"{name}.running_mean" in added
    }
    statistics = estimate_statistics(network, norms, images, recipe.batch_size)
    model.load_state_dict(statistics, strict=False)
    after = measure_error(network, images, recipe.batch_size)
    start = {name: tensor for name, tensor in model.state_dict().items() if name in added}
    return {"start": start}, compare_errors(before, after, images, recipe)
