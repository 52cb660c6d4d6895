"""Copying models that `copy.deepcopy` fails on, or copies wrongly."""

import copy
from collections.abc import Iterator, Mapping
from types import CellType, FunctionType
from typing import Any, TypeVar

from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)


def copy_model(model: Model, given: Mapping[int, Any] | None = None) -> Model:
    """A deep copy. `given` holds what is to stand for some objects, by their ids."""
    memo = dict(given or {})
    try:
        copied = copy.deepcopy(model, memo)
    except Exception:  # Whatever cannot be copied raises its own kind.
        memo = dict(_stand_ins(model)) | dict(given or {})
        copied = copy.deepcopy(model, memo)
    for layer in copied.modules():
        for name, value in vars(layer).items():
            if isinstance(value, FunctionType) and value.__closure__:
                vars(layer)[name] = _rebound(value, memo)
    return copied


def _stand_ins(model: nn.Module) -> Iterator[tuple[int, Any]]:
    """Computed tensors, as weight norm and pruning leave, are detached. Locks are shared."""
    own = {id(each): each for each in (*model.modules(), *model.parameters(), *model.buffers())}
    waiting, seen = [vars(layer) for layer in model.modules()], set(own)
    while waiting:
        value: Any = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict | list | tuple):
            waiting += value.values() if isinstance(value, dict) else value
        elif isinstance(value, Tensor):
            yield id(value), value.detach().clone()
        else:
            try:
                copy.deepcopy(value, dict(own))
            except Exception:
                yield id(value), value


def _rebound(function: FunctionType, memo: Mapping[int, Any]) -> FunctionType:
    """A lambda that closes over `self` would go on calling the original's layers."""
    cells = tuple(
        CellType(memo[id(cell.cell_contents)]) if id(cell.cell_contents) in memo else cell
        for cell in function.__closure__ or ()
    )
    new = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
    new.__kwdefaults__ = function.__kwdefaults__
    return new
