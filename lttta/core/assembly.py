"""Putting a method's statistics and adapters into a source model, and choosing what trains."""

from collections.abc import Mapping, Set
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lttta.core import trainable, winograd
from lttta.core.fit_file import Fitted, remedy
from lttta.core.method import Method
from lttta.core.network import Network
from lttta.core.statistics import StreamNorm
from lttta.core.weights import Weights
from lttta.errors import InputError, option

FEWEST_FOR_STATISTICS = 8


class Assembly(NamedTuple):
    """The starting model, what trains, and the counts of source, added and trainable numbers."""

    frozen: Network
    weights: Weights
    counts: dict[str, int]


def assemble(
    network: Network, method: Method, fitted: Fitted | None, reference: Mapping[str, Tensor] | None
) -> Assembly:
    """Turn `network` into the model that adapts."""
    model = network.model
    if method.prior is not None and fitted is not None:
        _start_from(model, method.prior.starting_values(fitted))
    frozen = network.twin()
    source = {name: parameter.numel() for name, parameter in model.named_parameters()}
    if method.statistics is not None:
        if reference is not None:
            method.statistics.match(network, reference)
        method.statistics.install(model, network.processes)
    if method.adapters is not None:
        method.adapters.inject(network)
        if method.statistics is not None:  # Adapters may bring norms of their own.
            method.statistics.install(model, network.processes)
    network.requires_grad_(False).place()
    added = {name: p.numel() for name, p in model.named_parameters() if name not in source}
    if fitted is not None and method.adapters is not None and method.adapters.fitted_kind:
        _start_from(model, fitted.groups.get("start", {}), required=set(added))
    names = trainable.choose(model, set(added), method.trainable, method.freeze_top)
    weights = Weights(network, names)
    weights.bind(frozen, weights.start)
    _refuse_idle_parts(network, method, weights)
    _guard_group_norms(network)
    # The frozen model, and a method that may answer as it does, keep its numbers exactly.
    usual = network.channels_last and not network.bf16
    if len(weights) and usual and winograd.pays(model, network.device):
        network.winograd = winograd.Winograd()
    counts = {"source": sum(source.values()), "added": sum(added.values())}
    return Assembly(frozen, weights, counts | {"trainable": len(weights)})


def needs_mixed_batches(network: Network, method: Method) -> bool:
    statistics = method.statistics
    needed = statistics is not None and statistics.needs_mixed_batches and _converted(network)
    return needed and not network.ends.task.dense  # One image's pixels are many, and mixed.


def notes_on(network: Network, method: Method, batch_size: int, compile: bool) -> list[str]:
    """What the user should know before the first batch."""
    notes = list(method.objective.notes) if method.objective is not None else []
    if compile and network.compiled_shape is None:
        notes.append(
            f"{option('model.compile')} has no effect: this method's passes vary too much from "
            "batch to batch, and run eagerly."
        )
    if batch_size < FEWEST_FOR_STATISTICS and needs_mixed_batches(network, method):
        notes.append(unsuited_batches(f"batches of {batch_size} are too small for that"))
    return notes


def unsuited_batches(fault: str) -> str:
    return (
        f"This method normalizes by each batch's statistics, and {fault}. It can then be far worse "
        f"than the frozen model. {option('method', 'auto')} is made for such streams."
    )


def _guard_group_norms(network: Network) -> None:
    """torch 2.11 crashes on a CPU if the first layer that trains is a channels-last GroupNorm."""
    for layer in network.modules():
        if isinstance(layer, nn.GroupNorm) and network.device.type == "cpu":
            layer.register_forward_pre_hook(_contiguous_if_first_to_train)


def _contiguous_if_first_to_train(norm: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    trains = torch.is_grad_enabled() and any(each.requires_grad for each in norm.parameters())
    return (inputs[0].contiguous(),) if trains and not inputs[0].requires_grad else inputs


def _converted(network: Network) -> bool:
    return any(isinstance(layer, StreamNorm) for layer in network.modules())


def _start_from(
    model: nn.Module, values: Mapping[str, Tensor], required: Set[str] = frozenset()
) -> None:
    own = model.state_dict()
    misfits = [name for name in values if name not in own or own[name].shape != values[name].shape]
    if wrong := misfits or sorted(required - set(values)):
        raise InputError(
            f"{option('model.fitted')} does not match this method at {wrong[0]}. {remedy()}"
        )
    model.load_state_dict(values, strict=False)


def _refuse_idle_parts(network: Network, method: Method, weights: Weights) -> None:
    if method.objective and method.objective.classifies_only and len(network.logits_shape) > 1:
        raise InputError(
            f"{type(method.objective).__name__} needs one class an image, and has no meaning for "
            f"{network.ends.task.name}. Use a preset such as {option('method', 'auto')}."
        )
    if len(weights) and (method.objective is None or method.optimizer is None):
        raise InputError(
            f"Training {method.trainable} needs both {option('model.objective')} and "
            f"{option('model.optimizer')}. Give them, or start from a preset that trains, such as "
            f"{option('method', 'tent')}."
        )
    if method.statistics is not None and method.objective is None and not _converted(network):
        raise InputError(
            "This model has no BatchNorm, so there are no statistics to adapt. Use a method that "
            f"trains, such as {option('method', 'roid')}."
        )
