"""Which parameters may move."""

import re
from typing import Literal

from torch import nn

from lttta.core.statistics import NORM_LAYERS
from lttta.errors import InputError, option

Trainable = Literal["nothing", "norms", "adapters", "adapters_only", "everything"]


def choose(model: nn.Module, added: set[str], trainable: Trainable, freeze_top: bool) -> list[str]:
    """The names of the parameters that train, given the names of those that adapters added."""
    if trainable == "nothing":
        return []
    if trainable.startswith("adapters") and not added:
        raise InputError(
            f"{option('model.trainable', trainable)} needs adapters. Add "
            f"{option('model.adapters', 'Feather')}, or train only the norms."
        )
    names = [name for name, _ in model.named_parameters()]
    norms = {
        f"{path}.{name}"
        for path, layer in model.named_modules()
        if isinstance(layer, NORM_LAYERS)
        for name, _ in layer.named_parameters(recurse=False)
    }
    allowed = {
        "norms": norms - added,
        "adapters": norms | added,
        "adapters_only": added,
        "everything": set(names),
    }[trainable]
    top = _top_stage(names) if freeze_top else set()
    chosen = [name for name in names if name in allowed and name not in top]
    if not chosen:
        raise InputError(
            "This model has no BatchNorm, GroupNorm or LayerNorm parameters for the method to "
            f"train. Use a method with adapters, such as {option('method', 'feather')}."
        )
    return chosen


def _top_stage(names: list[str]) -> set[str]:
    """A ResNet's fourth stage, or a ViT's last quarter and final norm, which SAR leaves alone."""
    blocks = {
        name: int(found[1]) for name in names if (found := re.match(r"blocks\.(\d+)\.", name))
    }
    if blocks and any(".attn." in name for name in blocks):
        depth = max(blocks.values()) + 1
        last = {name for name, block in blocks.items() if block >= depth - depth // 4}
        return last | {name for name in names if name.startswith(("norm.", "fc_norm."))}
    return {name for name in names if "layer4" in name.split(".")}
