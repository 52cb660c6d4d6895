"""A step of mariodoebler/test-time-adaptation, from a clone, with that toolkit's own settings.

It was written against commit 8b2ed63, and needs yacs and iopath.
"""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

CLASSES = {"cotta": "CoTTA", "tent": "Tent", "roid": "ROID"}


def build(
    clone: Path, method: str, model: nn.Module, benchmark: str, gate: float
) -> Callable[[Tensor], Tensor]:
    root = clone / "classification"
    sys.path.insert(0, str(root))
    # Its packages would import every method and every model zoo, of which a step needs none.
    for name in ("methods", "models", "models.model", "augmentations", "utils"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(root / name)]
    sys.modules["models.model"].ResNetDomainNet126 = type("Absent", (), {})
    settings = importlib.import_module("conf").cfg
    settings.merge_from_file(root / "cfgs" / f"{benchmark.removesuffix('c')}_c" / f"{method}.yaml")
    settings.COTTA.AP = gate
    kind = getattr(importlib.import_module(f"methods.{method}"), CLASSES[method])
    return torch.no_grad()(kind(settings, model, 1000 if benchmark == "imagenetc" else 10))
