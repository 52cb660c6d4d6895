"""A stand-in for the `pickle` module, with which `torch.load` rebuilds tensors and nothing else.

Every other class or function that a file names becomes inert: it is never imported or called.
"""

import pickle
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor


class Inert(dict):
    """Keeps an object's items and attributes, among which there may be weights."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.update(_weights_of(state) if "_modules" in state else state)

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert()

    append = extend = add = __call__


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Made anew each time, so that what a file sets on them goes no further.
        known = {
            "collections.OrderedDict": OrderedDict,
            "builtins.set": set,
            "__builtin__.set": set,
            "torch._utils._rebuild_tensor": lambda *given: _tensor(*given),
            "torch._utils._rebuild_tensor_v2": lambda *given: _tensor(*given[:4]),
            "torch._utils._rebuild_parameter": lambda data, *_: data,
            "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
            "torch._tensor._rebuild_from_type_v2": lambda make, kind, given, state: make(*given),
        }
        return known.get(f"{module}.{name}") or type("Unknown", (Inert,), {})


def load(file: Any, **options: Any) -> Any:
    return Unpickler(file, **options).load()


def _tensor(storage: Any, offset: int, size: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
    return torch._utils._rebuild_tensor(storage, offset, size, stride)


def _weights_of(module: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    """The state dict of a whole pickled model, whose children have already become theirs."""
    unsaved = module.get("_non_persistent_buffers_set", ())
    for name, tensor in (*module["_parameters"].items(), *module["_buffers"].items()):
        if tensor is not None and name not in unsaved:
            yield name, tensor
    for prefix, child in module["_modules"].items():
        yield from ((f"{prefix}.{name}", tensor) for name, tensor in (child or {}).items())
