"""Statistics of a few reference images, which stand in for those of BatchNorm in other models."""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lttta.auto.evidence import concentration
from lttta.auto.recolouring import Recolouring
from lttta.auto.spectra import spectra
from lttta.auto.views import VIEWS
from lttta.core.health import moments_of
from lttta.core.network import Network
from lttta.core.statistics import has_running_statistics

PIECE = 16
# A reference counts as mixed up to this concentration: that of a few equal classes.
MIXED = 0.1
DEPTHS = ("early", "late")
COVARIANCE = "covariance"


@torch.no_grad()
def measure(network: Network, images: Tensor, early: float) -> dict[str, Tensor]:
    """The mean and the variance of the images' spectra, and of the channels at each site.

    A transformer's patch embedding has its whole covariance kept too.
    """
    sites = [] if any(map(has_running_statistics, network.modules())) else _sites(network)
    sums: dict[str, Any] = dict.fromkeys(sites, 0)
    products = []
    tokens = all(len(network.shapes[name]) == 3 for name in sites[1:])

    def record(name: str, layer: nn.Module, inputs: Any, output: Tensor) -> None:
        features = output.movedim(_channel_axis(network, name), 1)
        sums[name] += moments_of(features).cpu().double() * len(output) / len(images)
        if name == sites[0] and tokens and _embeds_patches(layer):
            rows = features.movedim(1, -1).flatten(0, -2).cpu().double()
            products.append(rows.T @ rows / len(rows) * len(output) / len(images))

    logits, powers = [], []
    with ExitStack() as hooks:
        for name in sites:
            layer = network.model.get_submodule(name)
            hooks.enter_context(layer.register_forward_hook(partial(record, name)))
        for piece in images.tensor_split(math.ceil(len(images) / PIECE)):
            found = network.eagerly(network.scaled(piece))
            logits += [found.cpu()] if found.ndim == 2 else []
            powers.append(spectra(network.scaled(piece)).cpu())
    measured = {"spectra": torch.stack(torch.var_mean(torch.cat(powers), 0)[::-1])}
    # Late layers' statistics describe the reference's classes, and would impose them on the stream.
    mixed = not logits or concentration(torch.cat(logits).numpy()) < MIXED
    for index, (name, (mean, square)) in enumerate(sums.items()):
        late = index >= early * len(sites)
        if mixed or not late:
            moments = torch.stack([mean, (square - mean**2).relu()])
            measured[f"{DEPTHS[late]}/{name}"] = moments.float()
        if products and not index:
            measured[COVARIANCE] = (sum(products) - mean.outer(mean)).float()
    return measured


def insert_norms(network: Network, measured: Mapping[str, Tensor]) -> None:
    """Follow each site by a BatchNorm that is the identity on the reference's statistics."""
    for index, key in enumerate(key for key in measured if "/" in key):
        depth, _, name = key.partition("/")
        mean, variance = measured[key].to(network.device, network.dtype)
        norm = nn.BatchNorm1d(len(mean), affine=False).eval()
        norm.running_mean, norm.running_var = mean.clone(), variance.clone()
        del norm.weight, norm.bias
        norm.register_buffer("weight", (variance + norm.eps).sqrt())
        norm.register_buffer("bias", mean.clone())
        if COVARIANCE in measured and not index:
            norm.act = Recolouring(mean, measured[COVARIANCE].to(mean), VIEWS)
        site = network.model.get_submodule(name)
        # Inside a layer, since a Sequential would run a new child by itself.
        path, holder = next(each for each in site.named_modules() if _has_weights(each[1]))
        holder.add_module(f"{depth}_norm", norm)
        path = f"{path}.{depth}_norm".lstrip(".")
        site.register_forward_hook(partial(_run_norm, path, _channel_axis(network, name)))


def inserted(network: Network) -> list[list[nn.Module]]:
    """The early and the late norms that `insert_norms` added."""
    layers = list(network.model.named_modules())
    return [[each for name, each in layers if name.endswith(f".{d}_norm")] for d in DEPTHS]


def _run_norm(path: str, axis: int, site: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return site.get_submodule(path)(output.movedim(axis, 1)).movedim(1, axis)


def _sites(network: Network) -> list[str]:
    """The stem, and each block.

    Tags and pixels leave out a transformer's blocks. They take their norms at full strength, and a
    few tokens with huge values rule those statistics.
    """
    layers = dict(network.model.named_modules())
    ran = [name for name, shape in network.shapes.items() if name and shape[:1] == (2,)]
    first = next((name for name in ran if isinstance(layers[name], nn.Conv2d)), None)
    if first is None:
        return []
    listed = [
        name
        for name in ran
        if isinstance(layers[name.rpartition(".")[0]], nn.Sequential | nn.ModuleList)
        and sum(map(_has_weights, layers[name].modules())) > 1
        and not _within(first, name)
    ]
    blocks = [name for name in listed if not any(_within(o, name) for o in listed if o != name)]
    around = [name for name in ran if _within(first, name)]
    stem = [name for name in around if not any(_within(each, name) for each in blocks)]
    classifies = len(network.logits_shape) == 1
    kept = [name for name in blocks if classifies or len(network.shapes[name]) == 4]
    sites = [stem[-1] if blocks else first, *kept]
    return _run_once(network, [name for name in sites if _channel_axis(network, name)])


def _run_once(network: Network, names: list[str]) -> list[str]:
    """A block that runs twice in a pass gives two kinds of features, and has only one norm."""
    layers, calls = [network.model.get_submodule(name) for name in names], Counter[nn.Module]()
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(lambda each, *_: calls.update([each])))
        network.eagerly(network.scaled(torch.zeros(2, 3, *network.image_size)))
    return [name for name, layer in zip(names, layers, strict=True) if calls[layer] == 1]


def _channel_axis(network: Network, name: str) -> int:
    """Channels come first or last, and are as many as one of its layers gives. 0 if neither."""
    shape, site = network.shapes[name], network.model.get_submodule(name)
    widths = {len(layer.get_parameter("weight")) for layer in site.modules() if _has_weights(layer)}
    axes = (1, -1) if len(shape) == 4 else (-1, 1)
    return next((axis for axis in axes if len(shape) > 2 and shape[axis] in widths), 0)


def _has_weights(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d | nn.Linear)


def _within(name: str, outer: str) -> bool:
    return name == outer or name.startswith(f"{outer}.")


def _embeds_patches(stem: nn.Module) -> bool:
    convolutions = [layer for layer in stem.modules() if isinstance(layer, nn.Conv2d)]
    return all(layer.stride == layer.kernel_size for layer in convolutions)
