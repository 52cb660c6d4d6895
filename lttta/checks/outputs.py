"""Whether what a model returns is logits."""

from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from lttta.checks.refusal import refusal
from lttta.core.network import Network
from lttta.core.outputs import follow
from lttta.errors import option, worded

CLASSIFIERS = ("fc", "head", "heads", "classifier")


def check_outputs(frozen: Network, probes: Tensor) -> None:
    names = {layer: name for name, layer in frozen.model.named_modules()}
    passed_on: dict[str, Any] = {}

    def note(layer: nn.Module, inputs: Any, output: Any) -> None:
        passed_on[names[layer]] = output

    with ExitStack() as hooks:
        for layer, name in names.items():
            removed = isinstance(layer, nn.Identity) and name.rpartition(".")[2] in CLASSIFIERS
            if removed or layer is frozen.model:
                hooks.enter_context(layer.register_forward_hook(note))
        frozen.eagerly(probes)
    returned = follow(passed_on.pop(""), frozen.ends.route)
    if removed_heads := [name for name, output in passed_on.items() if output is returned]:
        remedy = worded("give its trained weights with --model.weights", "load its trained weights")
        raise refusal(
            f"The model has no classifier ({removed_heads[0]!r} is an Identity), and returns "
            f"features. Build it with one, and {remedy}."
        )
    if returned.min() >= 0 and returned.max() <= 1:
        flag = option("model.task", "multilabel")
        tags = f" If an image can have several tags, that is the multi-label task: {flag}."
        raise refusal(
            "The model seems to end in a sigmoid: all its outputs lie between 0 and 1. Return the "
            f"logits from before it.{tags * (len(frozen.logits_shape) == 1)}"
        )
